//! Compiles the media's protobuf with protox, so that building needs no protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut files = std::fs::read_dir("proto")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    let mut config = prost_build::Config::new();
    config.message_attribute(".", "#[derive(serde::Serialize)]");
    for field in ["Device.ip", "Device.ua", "QaidInfo.origin_version", "Req.city", "Req.model", "Req.source"] {
        config.field_attribute(field, r#"#[serde(serialize_with = "crate::media::caller::as_text")]"#);
    }
    config.compile_fds(protox::compile(files, ["proto"])?)?;
    Ok(())
}
