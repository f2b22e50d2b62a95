//! Tests of `events import` and `cost import`, on files as back offices export them.

use std::io::Write;

use super::*;

/// Returns a workbook with one sheet, whose cells are numbers where they can be.
fn workbook(csv: &str) -> Vec<u8> {
    let cell = |(column, text): (u8, &str), row: usize| match text.parse::<f64>() {
        Ok(_) => format!("<c r='{}{row}'><v>{text}</v></c>", char::from(column)),
        Err(_) => format!("<c r='{}{row}' t='inlineStr'><is><t>{text}</t></is></c>", char::from(column)),
    };
    let row = |(row, line): (usize, &str)| {
        format!("<row r='{row}'>{}</row>", String::from_iter((b'A'..).zip(line.split(',')).map(|it| cell(it, row))))
    };
    let schemas = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let relationship = |kind, target| {
        format!("<Relationships><Relationship Id='r1' Type='{schemas}/{kind}' Target='{target}'/></Relationships>")
    };
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, text) in [
        ("[Content_Types].xml", "<Types/>".into()),
        ("_rels/.rels", relationship("officeDocument", "xl/workbook.xml")),
        (
            "xl/workbook.xml",
            format!(
                "<workbook xmlns:r='{schemas}'><sheets><sheet name='报表' sheetId='1' r:id='r1'/></sheets></workbook>"
            ),
        ),
        ("xl/_rels/workbook.xml.rels", relationship("worksheet", "worksheets/sheet1.xml")),
        (
            "xl/worksheets/sheet1.xml",
            format!(
                "<worksheet><sheetData>{}</sheetData></worksheet>",
                String::from_iter((1..).zip(csv.lines()).map(row))
            ),
        ),
    ] {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

crate::on_both_stores!(a_daily_report_replaces_only_what_it_covers_however_it_is_saved);

fn a_daily_report_replaces_only_what_it_covers_however_it_is_saved(setup: &Setup) {
    let node = shop(setup, POLICY).started();
    track(&node, "tencent/click?strategy=brand&oaid=a");
    let [first, second] = [day(2), day(1)];
    let csv = format!(
        "账户报表\n日期,推广计划ID,推广计划名称,曝光次数,花费（元）\n总计,-,-,30,1300.55\n{first},77,召回,10,1234.5\n{second},77,召回,5,16\n\
         {second},77,召回,5,0.05\n{second},9,brand,10,50\n"
    );
    let costs = |wanted| expect_rows(&node, "day,strategy", &["/strategy", "/cost_fen"], wanted);
    let gbk = encoding_rs::GBK.encode(&csv.replace("1234.5", "\"1,234.50\"").replace('\n', "\r\n")).0.into_owned();
    for bytes in [
        csv.clone().into_bytes(),
        gbk,
        csv.replace(',', "\t").replace(&first, &first.replace('-', "/")).into(),
        workbook(&csv),
    ] {
        node.write("report", bytes);
        assert_mentions(
            &node.run_ok(&words("cost import --tenant shop report")).stdout,
            &["1300.55 yuan in 3 daily costs"],
        );
        costs(json!([["winback", 123_450], ["brand", 5000], ["winback", 1605], ["brand", null]]));
    }
    for (wrong, error) in [
        (csv.replace("1300.55", "1400"), "line 3 has a total of 1400.00 yuan, and the rows add up to 1300.55"),
        (csv.replace("brand", "品牌"), "no strategy has the campaigns `9 品牌`"),
        (csv.replace(",16\n", ",十六\n"), "line 5: `十六` is not a number"),
        (csv.replace(&first, &format!("{first}至{second}")), "export the report by day"),
        (csv.replace("花费", "预算"), "no header has a campaign and a cost"),
    ] {
        node.write("report", wrong);
        node.assert_fails(&words("cost import --tenant shop report"), &[error]);
    }
    node.write("report", "计划名称,消耗\n召回,20\n别的,1\n");
    let imported = node.run_ok(&words(&format!("cost import --tenant shop report --day {second} --skip-unmapped")));
    assert_mentions(&imported.stderr, &["left out 1.00 yuan", "别的"]);
    costs(json!([["winback", 123_450], ["brand", 5000], ["winback", 2000], ["brand", null]]));
}

#[test]
fn orders_are_imported_from_tables_whole_or_not_at_all() {
    let node = shop(&Setup::default(), POLICY).started();
    track(&node, &format!("tencent/click?strategy=winback&oaid=ann-phone&click_time={}", now_s() - 86_400));
    let csv = format!(
        "订单号,用户,支付时间,实付金额,ID\n1001,ann,{0},19.9,x\n\n1002,cy,{0} 08:00,0.07,\n合计,,,19.97,\n",
        day(1)
    );
    let import = words("events import --tenant shop --event purchase --column 用户=uid orders");
    for (wrong, error) in [
        (csv.replace("0.07", "-1"), "orders: line 4: value_fen is negative"),
        (csv.replace("1002", "1.23E+17"), "line 4: the id `1.23E+17` has lost digits"),
        (csv.replace("实付金额", "amount"), "may be in yuan or in fen"),
        (csv.replace("用户", "会员"), "no column has the ids"),
        (csv.replace("1002", "1001"), "line 4: line 2 has this id with another value"),
        (csv.replace(&format!("{} 08:00", day(1)), ""), "line 4: the time is empty"),
        (csv.replace("19.9,", "$19.9,"), "not an amount of yuan"),
    ] {
        node.write("orders", wrong);
        node.assert_fails(&import, &[error]);
    }
    for (bytes, counts) in [(workbook(&csv), "2 new"), (format!("\u{feff}{csv}").into(), "2 repeated")] {
        node.write("orders", bytes);
        assert_mentions(&node.run_ok(&import).stdout, &[counts]);
    }
    node.write("orders", r#"{"event": "purchase", "id": 1002, "value_fen": 5}"#);
    assert_mentions(&node.run_ok(&import).stdout, &["1 corrected"]);
    expect_rows(&node, "strategy", &["/strategy", "/events/purchase/value_fen"], json!([["winback", 1990], [null, 5]]));
}
