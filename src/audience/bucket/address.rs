//! Says where a bucket or a shared folder is, and makes the client for it.

use std::{fmt, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use object_store::{
    ClientOptions, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    local::LocalFileSystem,
    path::Path,
};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::{limits, net, text};

/// These clouds refuse a request that has the bucket in its path, and not in its host name.
const BUCKET_IN_HOST: [&str; 4] = [".myqcloud.com", ".tencentcos.cn", ".aliyuncs.com", ".volces.com"];

/// A place for objects.
#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    S3 { bucket: String, prefix: Path },
    Folder(PathBuf),
}

#[derive(Debug, thiserror::Error)]
#[error("{} is neither like \"s3://bucket/folder\" nor like \"file:///mnt/shared/folder\"", text::quoted(.0))]
pub struct AddressError(String);

/// How to reach S3-compatible storage. What is not given comes from the usual `AWS_` variables.
#[derive(Clone, Default)]
pub struct S3Access {
    pub endpoint: Option<Url>,
    pub region: Option<String>,
    /// The access key's id, and its secret.
    pub key: Option<[String; 2]>,
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let in_s3 = |rest: &str| {
            let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            let is_name =
                !bucket.is_empty() && bucket.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it));
            is_name.then_some(Self::S3 { bucket: bucket.into(), prefix: Path::parse(prefix).ok()? })
        };
        let on_disk = |path: &str| {
            let path = percent_decode_str(path).decode_utf8().ok()?;
            (path.starts_with('/') && Path::parse(&path).is_ok())
                .then(|| Self::Folder(path.trim_end_matches('/').into()))
        };
        let address = text.strip_prefix("s3://").and_then(in_s3).or_else(|| on_disk(text.strip_prefix("file://")?));
        address.ok_or_else(|| AddressError(text.into()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::S3 { bucket, prefix } => f.write_str(format!("s3://{bucket}/{prefix}").trim_end_matches('/')),
            Self::Folder(path) => write!(f, "file://{}", path.display()),
        }
    }
}

impl Address {
    /// Returns the client, and the start of every object's path in it. It makes no request.
    pub(super) fn client(&self, access: &S3Access) -> object_store::Result<(Arc<dyn ObjectStore>, Path)> {
        match self {
            Self::Folder(path) => {
                Ok((Arc::new(LocalFileSystem::new().with_fsync(true)), Path::parse(path.to_string_lossy())?))
            }
            Self::S3 { bucket, prefix } => Ok((Arc::new(s3_builder(bucket, access).build()?), prefix.clone())),
        }
    }
}

fn s3_builder(bucket: &str, access: &S3Access) -> AmazonS3Builder {
    net::install_tls_provider();
    // A transfer may be long, so the callers set the time limits.
    let options = ClientOptions::new().with_timeout_disabled().with_connect_timeout(Duration::from_secs(3));
    let retry = RetryConfig { max_retries: 2, retry_timeout: limits::STORAGE_TIME, ..RetryConfig::default() };
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
    builder = builder.with_client_options(options.with_allow_http(true)).with_disable_bulk_delete(true);
    if let Some(region) = &access.region {
        builder = builder.with_region(region);
    }
    if let Some(endpoint) = &access.endpoint {
        let mut endpoint = endpoint.clone();
        let host = endpoint.host_str().unwrap_or_default().to_owned();
        let has_bucket = host.starts_with(&format!("{bucket}."));
        let needs_bucket = BUCKET_IN_HOST.iter().any(|domain| host.ends_with(domain));
        if needs_bucket && !has_bucket {
            let _ = endpoint.set_host(Some(&format!("{bucket}.{host}")));
        }
        builder = builder.with_virtual_hosted_style_request(needs_bucket);
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint.as_str().trim_end_matches('/'));
    }
    let has_credentials = [
        AmazonS3ConfigKey::AccessKeyId,
        AmazonS3ConfigKey::WebIdentityTokenFile,
        AmazonS3ConfigKey::ContainerCredentialsRelativeUri,
        AmazonS3ConfigKey::ContainerCredentialsFullUri,
        AmazonS3ConfigKey::MetadataEndpoint,
    ];
    match &access.key {
        Some([id, secret]) => builder.with_access_key_id(id).with_secret_access_key(secret),
        None if has_credentials.iter().any(|key| builder.get_config_value(key).is_some()) => builder,
        // The client would otherwise ask an address that only Amazon's machines answer at.
        None => builder.with_skip_signature(true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_bucket_with_any_prefix_or_an_absolute_folder() {
        let shown = |text: &str| text.parse::<Address>().ok().map(|address| address.to_string());
        for (text, expected) in [
            ("s3://ads-1250000000", "s3://ads-1250000000"),
            ("s3://ads/rta/人群/", "s3://ads/rta/人群"),
            ("file:///mnt/my%20share/rta/", "file:///mnt/my share/rta"),
        ] {
            assert_eq!(shown(text).as_deref(), Some(expected));
        }
        for text in ["", "ads/rta", "/mnt/rta", "s3://", "s3://key:secret@ads", "s3://ads/a/../b", "file://mnt/rta"] {
            assert_eq!(shown(text), None, "{text}");
        }
    }

    #[test]
    fn tencent_and_alibaba_get_the_bucket_in_the_host_name_and_others_in_the_path() {
        for (endpoint, expected, is_in_host) in [
            ("https://cos.ap-beijing.myqcloud.com", "https://ads.cos.ap-beijing.myqcloud.com", "true"),
            ("https://ads.oss-cn-hangzhou.aliyuncs.com/", "https://ads.oss-cn-hangzhou.aliyuncs.com", "true"),
            ("http://minio.internal:9000", "http://minio.internal:9000", "false"),
        ] {
            let builder = s3_builder("ads", &S3Access { endpoint: endpoint.parse().ok(), ..S3Access::default() });
            let keys = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::VirtualHostedStyleRequest];
            assert_eq!(keys.map(|key| builder.get_config_value(&key).unwrap()), [expected, is_in_host]);
        }
    }
}
