//! `yizhan serve`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Deserialize;
use yizhan::{limits::FRAME, notation::parse_size};
use yizhan_engine::{Engine, Opening, disk::FileDisk};
use yizhan_server::{Access, Identity, Keys, Limits, Server};

use crate::signals::StopSignals;

const DEFAULT_DATA_DIR: &str = "yizhan-data";
const DEFAULT_ADDRESS: &str = "127.0.0.1:9876";

/// What the log line that announces the server starts with. Its URL follows.
pub const READY: &str = "listening on ";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// A TOML file with any of the settings above, by their names. Flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(clap::Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Settings {
    /// Where messages are kept. It is made if it is missing [default: ./yizhan-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The address to listen on; port 0 takes any free one [default: 127.0.0.1:9876]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address that RocketMQ's clients are told to dial, behind Docker or NAT [default: the one
    /// that they reached]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Also listen two ports lower, where RocketMQ's Java clients before 4.5.1 dial
    #[arg(long)]
    vip: bool,
    /// Allow an address other than loopback with no access key. Until there is one, anyone who can
    /// reach it can do everything
    #[arg(long)]
    allow_anonymous: bool,
    /// A PEM file with the server's certificate and its chain [default: a self-signed one]
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// A PEM file with that certificate's private key [default: the same file]
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Refuse requests that come without TLS
    #[arg(long)]
    require_tls: bool,
    /// The most connections at once [default: 20000]
    #[arg(long, value_name = "N")]
    max_connections: Option<usize>,
    /// The memory for large requests and answers under way [default: 256MiB]
    #[arg(long, value_name = "SIZE")]
    max_in_flight: Option<String>,
}

pub async fn run(Arguments { settings: flags, config }: Arguments) -> Result<()> {
    let read = |path: &Path| read_settings(path).with_context(|| format!("in {}", path.display()));
    let file = config.as_deref().map(read).transpose()?.unwrap_or_default();
    let data_dir = flags.data_dir.or(file.data_dir).unwrap_or(DEFAULT_DATA_DIR.into());
    let address = flags.listen.or(file.listen).unwrap_or(DEFAULT_ADDRESS.into());
    let anonymous = flags.allow_anonymous || file.allow_anonymous;

    let (certificate, key) = (flags.tls_cert.or(file.tls_cert), flags.tls_key.or(file.tls_key));
    ensure!(key.is_none() || certificate.is_some(), "tls-key needs its tls-cert");
    let identity = certificate
        .map(|own| Identity::from_files(&own, key.as_ref().unwrap_or(&own)))
        .transpose()?;
    let (usual, in_flight) = (Limits::default(), flags.max_in_flight.or(file.max_in_flight));
    let limits = Limits {
        connections: flags.max_connections.or(file.max_connections).unwrap_or(usual.connections),
        bytes_in_flight: in_flight
            .as_deref()
            .map(parse_size)
            .transpose()?
            .map_or(usual.bytes_in_flight, |size| size as usize),
    };
    ensure!(limits.bytes_in_flight >= 2 * FRAME.max, "max-in-flight must be at least 32MiB");
    // The usual limit of 1,024 open files is only for programs that can't handle more.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    // The address first, so that a refusal leaves no data directory behind.
    let access = match anonymous {
        true => Access::Anonymous,
        false if Keys::kept_in(&data_dir)?.are_needed() => Access::KeysOnly,
        false => Access::LoopbackOnly,
    };
    let mut server = Server::bind(&address, access).await?.with_limits(limits);
    if flags.require_tls || file.require_tls {
        server = server.requiring_tls();
    }
    if let Some(advertised) = flags.advertise.or(file.advertise) {
        server = server.advertise(&advertised).await?;
    }
    if flags.vip || file.vip {
        server = server.with_vip().await?;
    }
    let engine = Engine::open(FileDisk::open(&data_dir)?, Opening::Server)?;
    let server =
        server.with_tls(identity.map_or_else(|| Identity::kept_in(&data_dir.join("tls.pem")), Ok)?);
    let mut signals = StopSignals::catch()?;
    tracing::info!("{READY}yizhan://{} with data in {}", server.address(), data_dir.display());

    server.serve(engine.clone(), signals.next()).await?;
    engine.close().await?;
    tracing::info!("stopped");
    Ok(())
}

fn read_settings(path: &Path) -> Result<Settings> {
    let mut settings: Settings = toml::from_str(&std::fs::read_to_string(path)?)?;
    // Or the same file would lead to different data, depending on where the server was started.
    for own in [&mut settings.data_dir, &mut settings.tls_cert, &mut settings.tls_key]
        .into_iter()
        .flatten()
    {
        *own = path.parent().unwrap_or(path).join(&own);
    }
    Ok(settings)
}
