//! Tests that region tables load from each format, and that their names match as a policy's author would expect.

use std::{
    fs,
    io::Write,
    net::{Ipv4Addr, Ipv6Addr},
};

use super::*;

const DATABASE: &[u8] = include_bytes!("../../../tests/e2e/fixtures/regions.mmdb");

fn load_as(name: &str, bytes: impl AsRef<[u8]>) -> Result<Regions, Problem> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    Regions::load(Some(&path))
}

fn load(bytes: impl AsRef<[u8]>) -> Result<Regions, Problem> {
    load_as("regions.csv", bytes)
}

/// Returns the sorted names of an address's regions, with the long name for a division.
fn names(regions: &Regions, address: IpAddr) -> Vec<&str> {
    let divisions = regions.divisions.iter().map(|(division, number)| (division.long_name(), number));
    let all = regions.numbers.iter().chain(divisions);
    let mut names = Vec::from_iter(all.filter(|it| regions.of(Some(address)).contains(it.1)).map(|it| it.0.as_str()));
    names.sort_unstable();
    names
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Loads a table in which row N has the network `10.0.N.0/24` and the given cells.
fn table_of(rows: &[&str]) -> Regions {
    load(String::from_iter(rows.iter().enumerate().map(|(n, cells)| format!("10.0.{n}.0/24,{cells}\n")))).unwrap()
}

/// Returns the rows of a `table_of` that a policy's name matches. A name that is refused matches none.
fn rows_matching(regions: &Regions, name: &str) -> Vec<u8> {
    assert_eq!(regions.check(name).is_ok(), regions.number(name).is_some());
    let Some(number) = regions.number(name) else { return Vec::new() };
    let rows = Vec::from_iter((0..=255).filter(|&n| regions.of(Some([10, 0, n, 1].into())).contains(&number)));
    assert!(!rows.is_empty(), "{name} is accepted and matches nothing");
    rows
}

#[test]
fn an_address_is_in_the_narrowest_of_any_nested_ranges() {
    for mut random in (0..200).map(fastrand::Rng::with_seed) {
        // The last addresses of all, where a range's end has nothing after it.
        let base = [bits(Ipv4Addr::new(10, 0, 0, 0).into()), u128::MAX - 255][random.usize(..2)];
        let address = |offset: u8| Ipv6Addr::from_bits(base + u128::from(offset)).to_canonical();
        let blocks = Vec::from_iter((0..random.u8(1..20)).map(|_| (random.u8(..), random.u8(..8))));
        let row = |&(offset, host_bits): &(u8, u8)| {
            let length = if address(0).is_ipv4() { 32 } else { 128 } - host_bits;
            format!("{}/{length},r{}-{host_bits}\n", address(offset >> host_bits << host_bits), offset >> host_bits)
        };
        let regions = load(String::from_iter(blocks.iter().map(row))).unwrap();
        for offset in 0..=255 {
            let narrowest = blocks.iter().filter(|(at, bits)| at >> bits == offset >> bits).map(|it| it.1).min();
            let name = narrowest.map_or(UNKNOWN.into(), |bits| format!("r{}-{bits}", offset >> bits));
            assert_eq!(names(&regions, address(offset)), [name]);
        }
    }
}

#[test]
fn tables_are_read_as_vendors_and_spreadsheets_write_them() {
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for text in [
        "1.0.1.0,1.0.1.255,CN,福建\n2400:3200::/32,CN".into(),
        "\u{feff}start,end,country,province\r\n\r\n1.0.1.0 , 1.0.1.255,CN,\"福建\"\r\n2400:3200::/32,CN,,\r\n,,,\r\n"
            .into(),
        "\"16777472\",\"16777727\",\"CN\",\"福建\",\"-\"\n\"2400:3200::\",\"2400:3200::9\",\"CN\"\n".into(),
        "# ranges\n1.0.1.0|1.0.1.255|CN|0|福建\n# more\n2400:3200::|2400:3200::9|CN|0|0\n".into(),
        "sep=;\r1.0.1.0-1.0.1.255;CN;福建\r2400:3200::1/128;CN\r".into(),
        "001.000.001.000,001.000.001.255,CN,福建\n2400:3200::/32,CN".into(),
        format!("{}from,to\n16777472-16777727,CN,福建\nfrom,to\n2400:3200::/32,CN", "# licence\n".repeat(30)).into(),
        utf16("\u{feff}网段\t国家\n::ffff:1.0.1.0/120\tCN\t福建\n2400:3200::/32\tCN\n"),
    ] {
        let regions = load(&text).unwrap();
        let shown = String::from_utf8_lossy(&text);
        for (address, wanted) in [
            ("1.0.1.255", &["CN", "福建省"][..]),
            ("2400:3200::1", &["CN"]),
            ("1.0.2.0", &[UNKNOWN]),
            ("::1", &[UNKNOWN]),
        ] {
            assert_eq!(names(&regions, address.parse().unwrap()), wanted, "{address} in {shown}");
        }
    }
}

#[test]
fn a_bad_table_is_refused_with_its_line() {
    for (text, fault) in [
        (&b"ip,name\r\n\r\n1.0.0.0/8,a\r\n\r\n1.2.3.999/8,b\r\n"[..], "Some(5): `1.2.3.999/8` is not"),
        (b"1.2.3.999,1.2.4.0,a\n1.0.0.0/8,a", "Some(1): `1.2.3.999` is not"),
        (b"1.0.0.0,1.0.0.9,a\n1.0.0.5,1.0.1.0,b", "Some(2): this range overlaps that of line 1"),
        (b"1.0.0.0/24,a\n1.0.0.0/24,b", "Some(2): line 1 gives this range other regions"),
        (b"1.0.0.9,1.0.0.0,a", "ends before it starts"),
        (b"1.0.0.0,1.0.0.999,a", "`1.0.0.999` is not"),
        (b"1.0.0.0,ffff::,a", "mixes IPv4 and IPv6"),
        (b"1.0.0.0/33,a", "is not"),
        (b"1.0.0.0/8\n2.0.0.0/8,a", "Some(1): this row names no region"),
        (b"\xef\xbb\xbf1.0.0.0/8,\xb1\xb1\xbe\xa9", "save the file as UTF-8"),
        (b"1.0.0.0/8,\"a\n2.0.0.0/8,b\n", "a quote is left open"),
        (b"1.0.0.0/8,a\n# was,\"b\n2.0.0.0/8,b\n", "a quote is left open"),
        (b"16777472,1.68E+07,a", "`1.68E+07` is not"),
        (b"1.0.1.0,,a", "`` is not"),
        (b"2.0.0.0/8,a\n1.0.1.0,1.0.1.255", "Some(2): this row names no region"),
        (b"l.0.1.0/24,a\n2.0.0.0/8,b", "Some(1): `l.0.1.0/24` is not"),
        (b"10/8,a\n2.0.0.0/8,b", "Some(1): `10/8` is not"),
        (b"1.0.1.0,255.255.255.0,a", "is a netmask"),
        (b"0,16777472,16777727,a", "the row's number"),
        (b"0,1.0.1.0,1.0.1.255,a", "the row's number"),
        (b"1.0.1.0/2,a", "does not start where"),
        (b"beijing,1.0.0.0/8\n", "no row starts with an IP range"),
        (b"\xef\xbb\xbf1.0.0.0/8,CN,\xb1\xb1\xbe\xa9", "save the file as UTF-8"),
        (b"1.0.0.0/8,a\nTotal: 1\n2.0.0.0/8,b", "Some(2): `Total: 1` is not"),
        (b"1.0.0.0/8,a\nbeijing,2.0.0.0/8", "Some(2): `beijing` is not"),
        (b"1.0.0.0/8,a\nl.0.1.0/24,b", "Some(2): `l.0.1.0/24` is not"),
        (b"1.0.0.0  1.0.0.999  a\n2.0.0.0  2.0.0.9  b", "Some(1): `1.0.0.999` is not"),
        (b"1.0.0.0 255.255.255.0 a", "is a netmask"),
        (b"1.0.0.0 a", "`a` is not"),
        (b"PK\x03\x04\x14\0\0\0", "this is a zip archive"),
        (b"\x03\0\x01\0\x11\x22\x33\x44", "this is binary data"),
        (&DATABASE[..DATABASE.len() / 2], "not a whole MaxMind database"),
        (&DATABASE[..DATABASE.len() - 20], "the MaxMind database is damaged"),
        (&gzip(b"1.0.0.0/8,a\n2.0.0.0/8,b\n")[..28], "the gzip data is truncated"),
        (&gzip(&[&[b'a'; 257][..], b"ustar"].concat()), "this is a tar archive"),
        (b"", "no row starts with an IP range"),
    ] {
        let problem = load(text).unwrap_err();
        let message = format!("{:?}: {}", problem.line, problem.message);
        assert!(message.contains(fault), "{message}");
    }
}

#[test]
fn published_tables_give_their_places_and_nothing_else() {
    let geolite = "network,geoname_id,registered_country_geoname_id,represented_country_geoname_id,is_anonymous_proxy,\
                   is_satellite_provider,postal_code,latitude,longitude,accuracy_radius";
    let long = "网".repeat(50);
    for (text, wanted) in [
        ("1.0.1.0|1.0.3.255|中国|0|福建省|福州市|电信".into(), "中国,电信,福州市,福建省"),
        (format!("1.0.1.0|1.0.3.255|中国|福建省|福州市|{long}|CN"), "CN,中国,福州市,福建省"),
        ("1.0.0.0|1.0.0.9|Peru|\"Red SA|PE\n1.0.1.0|1.0.3.255|Japan|To\u{1}kyo\u{7f}|JP".into(), "JP,Japan,Tokyo"),
        (
            "1.0.1.0|1.0.3.255|16777472|16778239|亚洲|中国|福建|福州||电信|350100|China|CN|119.3|26.07".into(),
            "350100,CN,China,中国,亚洲,电信,福州市,福建省",
        ),
        ("1.0.1.0   1.0.3.255   福建省 电信\r\n\r\nIP数据库共有数据 ： 1 条\r\n".into(), "电信,福建省"),
        (format!("1.0.1.0   1.0.3.255   福建省福州市 {long}"), "福州市,福建省"),
        ("1.0.0.0  1.0.0.9  美国 \"A,B\n1.0.1.0  1.0.3.255  中国–福建–福州  CZ88.NET".into(), "中国,福州市,福建省"),
        ("1.0.1.0 - 1.0.3.255 US \"New York\"".into(), "New York,US"),
        ("first     last      country  state\n1.0.1.0   1.0.3.255  US       New York".into(), "New York,US"),
        ("16777472 16778239 CN # Asia\n1 row selected".into(), "CN"),
        ("1.0.1.0/24\t福建省 电信\n(1 row)".into(), "电信,福建省,福建省 电信"),
        ("1.0.1.0,1.0.3.255,AS,CN,Fujian,Fuzhou,26.0614,119.306".into(), "AS,CN,Fujian,Fuzhou"),
        (format!("{geolite}\n1.0.1.0/24,1810821.0,6252001.0,,0,0\nTotal,1810821,6252001,,0,0"), "1810821"),
        ("1.0.1.0,1.0.3.255,ZZ".into(), "ZZ,unknown"),
        (
            r#""281470698520832","281470698521599","CN","China","26.061390","119.306110","+08:00""#.into(),
            "+08:00,CN,China",
        ),
        ("1.0.1.0/24,a,b,c,d,e,f,g,h,i,j".into(), "a,b,c,d,e,f,g,h,i,j"),
        (format!("{geolite}\n1.0.1.0/24,1810821,6252001,2635167,0,0,,26.06,119.3,50"), "1810821"),
        (format!("{geolite}\n1.0.1.0/24,,1814991,,0,0,,,,"), UNKNOWN),
        ("1.0.1.0/24,1810821,6252001,,0,0,,26.06,119.3,50".into(), "1810821"),
    ] {
        let text: String = text;
        for bytes in [text.clone().into_bytes(), gzip(text.as_bytes())] {
            let regions = load(bytes).unwrap_or_else(|message| panic!("{message} in {text}"));
            assert_eq!(names(&regions, [1, 0, 1, 7].into()).join(","), wanted, "{text}");
        }
    }
}

#[test]
fn a_table_in_gbk_gives_the_same_regions_as_in_utf8() {
    // The second byte of `億` in GBK is that of `|`.
    for (text, wanted) in [
        ("1.0.1.0/24,北京", "北京市"),
        ("网段,省份,城市\r\n1.0.1.0/24,河南,漯河\r\n", "河南省,漯河市"),
        ("1.0.1.0|1.0.3.255|中国|福建省|億联", "中国,億联,福建省"),
        ("1.0.1.0   1.0.3.255   中国–福建–福州 电信\r\n", "中国,电信,福州市,福建省"),
    ] {
        let bytes = encoding_rs::GBK.encode(text).0;
        for regions in [load(&bytes), load(gzip(&bytes))] {
            assert_eq!(names(&regions.unwrap(), [1, 0, 1, 7].into()).join(","), wanted);
        }
    }
}

#[test]
fn a_rare_remark_that_cannot_be_decoded_is_passed_over() {
    let rows = String::from_iter((0..1000).map(|n| format!("10.{}.{}.0/24,福建\n", n / 256, n % 256)));
    let regions = load([b"\xef\xbb\xbf", rows.as_bytes(), b"1.0.0.0/8,CN,caf\xe9"].concat()).unwrap();
    assert_eq!(names(&regions, [1, 0, 0, 1].into()), ["CN"]);
}

#[test]
fn a_bare_list_of_networks_is_one_region_with_the_name_of_its_file() {
    let list = b"# routes\n1.0.1.0/24\n1.0.2.0-1.0.2.9  # office\n1.0.3.0 1.0.3.9\n1.0.4.1\n2400:3200::/32\n";
    for (file, bytes, wanted) in [
        ("china.txt", list.to_vec(), "china"),
        ("china.txt.gz", gzip(list), "china"),
        ("河南", list.to_vec(), "河南省"),
    ] {
        let regions = load_as(file, bytes).unwrap();
        for address in ["1.0.1.9", "1.0.2.9", "1.0.3.9", "1.0.4.1", "2400:3200::1"] {
            assert_eq!(names(&regions, address.parse().unwrap()), [wanted], "{address}");
        }
        assert_eq!(names(&regions, [1, 0, 4, 2].into()), [UNKNOWN]);
    }
}

/// The database was written with Python's mmdb_writer 0.2.7, from records that were made up for this test.
#[test]
fn a_maxmind_database_gives_the_place_of_an_address_and_not_where_it_is_registered() {
    for bytes in [DATABASE.to_vec(), gzip(DATABASE)] {
        let regions = load(bytes).unwrap();
        for (address, wanted) in [
            ("10.1.255.255", "Asia,CN,CN-HA,China,Henan,Zhengzhou,中国,亚洲,河南省,郑州市"),
            ("10.2.0.0", "DE,Germany,德国"),
            ("10.3.0.1", UNKNOWN),
            ("10.4.0.1", "4134,电信,福州市,福建省,中国"),
            ("10.5.0.0", UNKNOWN),
            ("2001:db8::1", "DE,Germany,德国"),
        ] {
            let mut wanted = Vec::from_iter(wanted.split(','));
            wanted.sort_unstable();
            assert_eq!(names(&regions, address.parse().unwrap()), wanted, "{address}");
        }
        assert!(regions.check("US").is_err());
    }
}

#[test]
fn long_and_short_chinese_names_match_each_other_however_a_row_joins_them() {
    for (provinces, cities) in [
        (&["河南", "河南省"][..], &["郑州", "郑州市"][..]),
        (&["广西", "广西壮族自治区", "广西省"], &["南宁", "南宁市"]),
        (&["内蒙古", "内蒙古自治区", "内蒙"], &["锡林郭勒", "锡林郭勒盟"]),
        (&["新疆", "新疆维吾尔自治区"], &["伊犁", "伊犁州", "伊犁哈萨克自治州"]),
        (&["北京", "北京市"], &["北京", "北京市"]),
        (&["吉林", "吉林省"], &["长春", "长春市"]),
        (&["香港", "香港特别行政区"], &["香港"]),
    ] {
        let pairs =
            Vec::from_iter(provinces.iter().flat_map(|province| cities.iter().map(move |city| (province, city))));
        for form in ["P,C", "C,P", "PC", "中国PC", "中国–P–C", "P C 电信", "P-C", "CN,P/C", "PC某某区"] {
            for (province, city) in &pairs {
                let row = form.replace("CN", "cn").replace('P', province).replace('C', city);
                let regions = table_of(&[&row, "湖南省,长沙市"]);
                let joined = pairs.iter().map(|(province, city)| format!("{province}{city}"));
                for name in provinces.iter().chain(cities).map(|name| name.to_string()).chain(joined) {
                    assert_eq!(rows_matching(&regions, &name), [0], "{name} in {row}");
                    assert_eq!(regions.look_alike(&name), None);
                }
            }
        }
    }
}

#[test]
fn every_division_is_found_by_its_long_name_and_after_its_province() {
    for line in include_str!("china.txt").lines().filter(|line| !line.starts_with('#')) {
        let short = |listed: &'static str| listed.split('/').next().unwrap();
        let province = china::division(short(line.split(' ').next().unwrap())).unwrap();
        for city in line.split(' ').skip(1).map(short) {
            let found = china::division(&format!("{}{city}", province.short_name())).expect(city);
            assert_eq!((found.short_name(), found.province(), found.is_province()), (city, province, false));
            assert_eq!(china::division(found.long_name()), Some(found));
        }
    }
}

#[test]
fn places_that_share_a_short_name_are_kept_apart() {
    let regions = table_of(&[
        "吉林,长春",
        "吉林,吉林",
        "吉林省吉林市",
        "吉林",
        "海南,海口",
        "青海,海南",
        "青海省海南藏族自治州",
        "内蒙古,乌海,海南",
        "北京,朝阳",
        "北京市朝阳区",
        "辽宁,朝阳",
        "越南,河南省",
        "河南,洛阳,北京某某科技有限公司",
        "天津,河北",
        "河北省",
        "中国,0,0,阿里",
        "西藏,阿里地区",
        "南京路店",
        "江苏,南京",
        "云南省大理州大理市",
        "云南省大理州宾川县",
    ]);
    for (name, rows) in [
        ("吉林", &[0, 1, 2, 3][..]),
        ("吉林省", &[0, 1, 2, 3]),
        ("吉林市", &[1, 2]),
        ("海南", &[4]),
        ("海南省", &[4]),
        ("海南州", &[5, 6]),
        ("青海海南", &[5, 6]),
        ("朝阳市", &[10]),
        ("朝阳区", &[9]),
        ("朝阳", &[8, 10]),
        ("辽宁", &[10]),
        ("北京", &[8, 9]),
        ("河南省", &[12]),
        ("河北", &[14]),
        ("西藏", &[16]),
        ("阿里", &[15]),
        ("南京", &[18]),
        ("大理", &[19, 20]),
        ("大理市", &[19]),
        ("郑州", &[]),
        ("河南河北", &[]),
        ("河南,河北", &[]),
        ("河南省南京市", &[]),
    ] {
        assert_eq!(rows_matching(&regions, name), rows, "{name}");
    }
}

#[test]
fn a_city_is_in_its_province_and_country_where_the_table_names_them() {
    let regions = table_of(&["河南", "郑州", "中国", "长沙市", "吉林", "长春", "昆山市", "昆山", "山东,山西"]);
    for (name, rows) in [
        ("河南省", &[0, 1][..]),
        ("中国", &[0, 1, 2, 3, 4, 5, 8]),
        ("湖南", &[]),
        // In a table of cities, this may be the city.
        ("吉林", &[4]),
        ("昆山", &[6, 7]),
        ("昆山市", &[6, 7]),
        ("山西省", &[8]),
    ] {
        assert_eq!(rows_matching(&regions, name), rows, "{name}");
    }
}

#[test]
fn a_spelling_that_is_not_resolved_is_offered_as_a_look_alike() {
    let regions = table_of(&[
        "美国",
        "美国加利福尼亚州",
        "上海,浦东",
        "上海,浦东新区",
        "Henan",
        "Henan Sheng",
        "河南",
        "河南大学",
        "湖南省",
        "湖 南",
    ]);
    for (name, other) in [
        ("美国", "美国加利福尼亚州"),
        ("浦东新区", "浦东"),
        ("Henan", "Henan Sheng"),
        ("河南省", "河南大学"),
        ("湖南", "湖 南"),
    ] {
        assert_eq!(regions.look_alike(name).map(String::as_str), Some(other));
    }
    assert_eq!(regions.look_alike("上海"), None);
}

#[test]
fn a_table_is_parsed_again_only_when_its_contents_change() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("regions.csv");
    let write = |text: &str| {
        fs::write(&path, text).unwrap();
        fs::File::options().write(true).open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        Regions::load_shared(Some(&path))
    };
    let first = write("1.0.0.0/8,a").unwrap();
    assert!(Arc::ptr_eq(&first, &write("1.0.0.0/8,a").unwrap()));
    let second = write("1.0.0.0/8,b").unwrap();
    assert_eq!(names(&second, [1, 0, 0, 1].into()), ["b"]);
    assert!(write("1.0.0.1/8,b").is_err());
    assert!(Arc::ptr_eq(&second, &write("1.0.0.0/8,b").unwrap()));
    fs::remove_file(&path).unwrap();
    assert!(Regions::load_shared(Some(&path)).is_err());
}
