//! Imports and deletes audiences: `POST /v1/tenants/T/audiences/NAME/import` and `…/delete`.
//!
//! Each runs this program's own command in a process of its own. An import may take gigabytes and minutes, and neither
//! that nor a fault in it then touches the server.

use std::{
    path::Path,
    process::{ExitStatus, Stdio},
    sync::Arc,
};

use http_body_util::BodyExt;
use hyper::{
    Request, StatusCode,
    body::{Body, Incoming},
};
use rustix::process::{Pid, setpriority_process};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStdin, Command},
    time::timeout,
};

use super::{
    paths,
    replies::{ApiError, bad_request, blocking},
    throttle::{self, ConcurrencyLimit},
};
use crate::{
    audience::source::SOURCE_FAILED,
    config::Settings,
    control::{Publisher, ReloadCause, Reloader},
    limits, media, text,
};

pub static UPLOADS: ConcurrencyLimit = ConcurrencyLimit::new(limits::UPLOADS, 1);

/// One run of `rta-edge COMMAND FLAGS -- OPERANDS`.
pub struct Job {
    pub command: [&'static str; 2],
    pub flags: Vec<String>,
    pub operands: Vec<String>,
    /// The limit that it counts against.
    pub limit: &'static ConcurrencyLimit,
}

impl Job {
    fn on_audiences(command: &'static str, flags: Vec<String>, operands: Vec<String>) -> Self {
        Self { command: ["audience", command], flags, operands, limit: &UPLOADS }
    }
}

/// Stands in the path for the audience's name when the body's tags or its manifest name the audiences.
const MANY_AUDIENCES: &str = "-";

pub async fn import(
    request: Request<Incoming>,
    publisher: Arc<Publisher>,
    reloader: Arc<Reloader>,
) -> Result<Value, ApiError> {
    let names =
        ["mode", "id_type", "column", "force", "remote", "rate", "tags", "manifest", "complete", "max_bad_percent"];
    let [mode, id_type, columns, force, remote, rate, tags, manifest, complete, max_bad_percent] =
        paths::parameters(request.uri().query().unwrap_or_default(), names)?;
    let imports_many = tags.is_some() || manifest.is_some();
    if mode.as_deref() == Some("clear") {
        if !request.body().is_end_stream() || imports_many {
            return Err(bad_request("mode=clear empties one audience, and takes no body and no tags"));
        }
        let audience = audience(&request)?;
        return run(request, publisher, reloader, Job::on_audiences("clear", Vec::new(), vec![audience])).await;
    }
    let operands = match (imports_many, request.uri().path().split('/').nth(5) == Some(MANY_AUDIENCES)) {
        (false, false) => vec![audience(&request)?, "-".into()],
        (true, true) => vec!["-".into()],
        _ => {
            return Err(bad_request(
                "?tags=COLUMN or ?manifest=FILE goes with `-` in the place of the audience's name",
            ));
        }
    };
    let mut args = Vec::new();
    let valued = [
        ("mode", mode),
        ("id-type", id_type),
        ("rate", rate),
        ("tags", tags),
        ("manifest", manifest),
        ("max-bad-percent", max_bad_percent),
    ];
    for (flag, value) in valued {
        args.extend(value.map(|value| format!("--{flag}={value}")));
    }
    args.extend(columns.iter().flat_map(|columns| columns.split(',')).map(|column| format!("--column={column}")));
    for (flag, value) in [("force", force), ("remote", remote), ("complete", complete)] {
        match value.as_deref() {
            None | Some("false") => {}
            Some("true") => args.push(format!("--{flag}")),
            Some(audiences) if imports_many && flag != "remote" => args.push(format!("--{flag}={audiences}")),
            Some(_) => return Err(bad_request(format!("{flag} must be true or false"))),
        }
    }
    run(request, publisher, reloader, Job::on_audiences("import", args, operands)).await
}

pub async fn delete(
    request: Request<Incoming>,
    publisher: Arc<Publisher>,
    reloader: Arc<Reloader>,
) -> Result<Value, ApiError> {
    let audience = audience(&request)?;
    run(request, publisher, reloader, Job::on_audiences("delete", Vec::new(), vec![audience])).await
}

fn audience(request: &Request<Incoming>) -> Result<String, ApiError> {
    paths::tenant_and_audience(request.uri().path()).map(|(_, audience)| audience)
}

/// Runs the job for the path's tenant, with the body as its standard input.
pub async fn run(
    request: Request<Incoming>,
    publisher: Arc<Publisher>,
    reloader: Arc<Reloader>,
    Job { command, flags, operands, limit }: Job,
) -> Result<Value, ApiError> {
    let tenant = paths::name("a tenant", request.uri().path(), 2).map_err(bad_request)?;
    throttle::charge(&publisher, &tenant, 1)?;
    let _permit = limit.take(&tenant, true).await;
    let path = publisher.settings.path.clone();
    // Check the settings file first: the command reads it too, and its error message is not for a tenant to see.
    let unreadable = |_| {
        let reason = "this node's settings file has an error; `rta-edge check` shows it to the operator";
        (StatusCode::SERVICE_UNAVAILABLE, reason.to_owned())
    };
    blocking(move || Settings::load(&path, &media::protocols()).map(drop).map_err(unreadable)).await?;
    let args =
        [command.map(String::from).into(), flags, vec![format!("--tenant={tenant}"), "--".into()], operands].concat();
    let (status, output, errors) = execute(&publisher.settings.path, args, request.into_body()).await?;
    let data_dir = publisher.settings.data_dir.join("").display().to_string();
    let [output, errors] = [output, errors].map(|text| String::from_utf8_lossy(&text).trim().replace(&data_dir, ""));
    match status.code() {
        Some(0) => {}
        Some(1) => return Err((StatusCode::UNPROCESSABLE_ENTITY, errors)),
        Some(code) if code == i32::from(SOURCE_FAILED) => {
            // The source's address and its errors are not for a tenant to see.
            tracing::error!("tenant `{tenant}` cannot change its audiences or people: {}", text::one_line(&errors));
            let reason = "the audience source failed, and the change may not have been made; the node's log says why";
            return Err((StatusCode::SERVICE_UNAVAILABLE, reason.into()));
        }
        Some(_) => return Err(bad_request(errors.split("\n\n").next().unwrap_or_default())),
        None => return Err((StatusCode::INTERNAL_SERVER_ERROR, format!("the command ended with {status}"))),
    }
    let warnings = Vec::from_iter(errors.lines().filter_map(|line| line.strip_prefix("warning: ")).map(String::from));
    blocking(move || {
        let is_watched = publisher.settings.watch_audiences && publisher.loaded().proposals.contains_key(&tenant);
        let is_in_force =
            is_watched && reloader.reload(ReloadCause::Detected).is_ok_and(|outcome| outcome.applied.contains(&tenant));
        Ok(json!({"report": output, "warnings": warnings, "is_in_force": is_in_force}))
    })
    .await
}

/// Runs `rta-edge`, and returns its exit status, its standard output and its standard error.
async fn execute(
    settings: &Path,
    args: Vec<String>,
    body: Incoming,
) -> Result<(ExitStatus, Vec<u8>, Vec<u8>), ApiError> {
    let failed =
        |error: std::io::Error| (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot run the command: {error}"));
    // That path is this very program, even after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("rta-edge").arg("-c").arg(settings).args(args);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().map_err(failed)?;
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        let _ = setpriority_process(Some(pid), 10);
        // If memory runs out, the kernel is to end the import and not the server.
        let _ = std::fs::write(format!("/proc/{}/oom_score_adj", pid.as_raw_nonzero()), "1000");
    }
    let Some((stdin, (stdout, stderr))) = child.stdin.take().zip(child.stdout.take().zip(child.stderr.take())) else {
        return Err(failed(std::io::ErrorKind::BrokenPipe.into()));
    };
    // `child` is declared after `stdin`, and so is dropped first. That kills the command before it could take a body
    // that was cut short for a whole file.
    let mut stdin = Some(stdin);
    let mut child = child;
    let mut output = Vec::new();
    let mut errors = Vec::new();
    let work = async {
        tokio::try_join!(
            feed(body, &mut stdin),
            async { stdout.take(limits::UPLOAD_REPORT_BYTES).read_to_end(&mut output).await.map_err(failed) },
            async { stderr.take(limits::UPLOAD_REPORT_BYTES).read_to_end(&mut errors).await.map_err(failed) },
        )?;
        child.wait().await.map_err(failed)
    };
    let too_slow = (StatusCode::REQUEST_TIMEOUT, format!("it took over {:?}, and was stopped", limits::UPLOAD_TIME));
    let status = timeout(limits::UPLOAD_TIME, work).await.map_err(|_| too_slow)??;
    Ok((status, output, errors))
}

/// Copies the body to the command's standard input, and closes that only once the whole body has arrived.
async fn feed(mut body: Incoming, stdin: &mut Option<ChildStdin>) -> Result<(), ApiError> {
    let mut bytes = 0;
    let stalled = |_| (StatusCode::REQUEST_TIMEOUT, "the body stopped arriving".to_owned());
    while let Some(frame) = timeout(limits::ADMIN_BODY_TIME, body.frame()).await.map_err(stalled)? {
        let data = frame
            .map_err(|error| bad_request(format!("the body was cut short: {error}")))?
            .into_data()
            .unwrap_or_default();
        bytes += data.len() as u64;
        if bytes > limits::UPLOAD_BYTES {
            return Err((
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("an upload may have at most {} bytes", limits::UPLOAD_BYTES),
            ));
        }
        // If the command has given up, the rest is still read: a client that is sending would see a reset in place of
        // the reason.
        if let Some(stdin) = stdin {
            let _ = stdin.write_all(&data).await;
        }
    }
    *stdin = None;
    Ok(())
}
