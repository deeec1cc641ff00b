//! `yizhan serve`.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, builder::BoolishValueParser};
use serde::Deserialize;
use yizhan_core::{limits::FRAME, notation::parse_size};
use yizhan_engine::{Engine, Opening, disk::FileDisk};
use yizhan_server::{Access, Identity, Limits, Server};

use super::DEFAULT_ADDRESS;
use crate::{platform, signals::StopSignals};

const DEFAULT_DATA_DIR: &str = "yizhan-data";

/// What the log line that announces the server starts with. Its URL follows.
pub const READY: &str = "listening on ";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// A TOML file with any of the settings above, by their names. The environment wins over it, and flags over both
    #[arg(long, env = "YIZHAN_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(clap::Args, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Settings {
    /// Where messages are kept. It is made if it is missing [default: ./yizhan-data]
    #[arg(long, env = "YIZHAN_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The address to listen on; port 0 takes any free one [default: 127.0.0.1:9876]
    #[arg(long, env = "YIZHAN_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address that RocketMQ's clients are told to dial, behind Docker or NAT [default: the one
    /// that they reached]
    #[arg(long, env = "YIZHAN_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Also listen two ports lower, where RocketMQ's Java clients before 4.5.1 dial
    #[arg(long, env = "YIZHAN_VIP", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    vip: Option<bool>,
    /// Allow an address other than loopback with no access key. Until there is one, anyone who can
    /// reach it can do everything
    #[arg(long, env = "YIZHAN_ALLOW_ANONYMOUS", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    allow_anonymous: Option<bool>,
    /// A PEM file with the server's certificate and its chain [default: a self-signed one]
    #[arg(long, env = "YIZHAN_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// A PEM file with that certificate's private key [default: the same file]
    #[arg(long, env = "YIZHAN_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Refuse requests that come without TLS
    #[arg(long, env = "YIZHAN_REQUIRE_TLS", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    require_tls: Option<bool>,
    /// The most connections at once [default: 20000]
    #[arg(long, env = "YIZHAN_MAX_CONNECTIONS", value_name = "N")]
    max_connections: Option<usize>,
    /// The memory for large requests and answers under way [default: 256MiB]
    #[arg(long, env = "YIZHAN_MAX_IN_FLIGHT", value_name = "SIZE")]
    max_in_flight: Option<String>,
}

pub async fn run(Arguments { settings: flags, config }: Arguments) -> Result<()> {
    let read = |path: &Path| read_settings(path).with_context(|| format!("in {}", path.display()));
    let file = config.as_deref().map(read).transpose()?.unwrap_or_default();
    let data_dir = flags.data_dir.or(file.data_dir).unwrap_or(DEFAULT_DATA_DIR.into());
    let address = flags.listen.or(file.listen).unwrap_or(DEFAULT_ADDRESS.into());
    let anonymous = flags.allow_anonymous.or(file.allow_anonymous) == Some(true);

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
    platform::allow_more_open_files();

    // The address first, so that a refusal leaves no data directory behind.
    let access = if anonymous { Access::Anonymous } else { Access::for_directory(&data_dir)? };
    let mut server = Server::bind(&address, access).await?.with_limits(limits);
    if flags.require_tls.or(file.require_tls) == Some(true) {
        server = server.requiring_tls();
    }
    if let Some(advertised) = flags.advertise.or(file.advertise) {
        server = server.advertise(&advertised).await?;
    }
    if flags.vip.or(file.vip) == Some(true) {
        server = server.with_vip().await?;
    }
    let engine = Engine::open(FileDisk::open(&data_dir)?, Opening::Server)?;
    let server = server.with_tls(identity.map_or_else(|| Identity::of(&engine), Ok)?);
    let mut signals = StopSignals::catch()?;
    let (address, place) = (server.address(), data_dir.display());
    tracing::info!(
        "{READY}yizhan://{address} with data in {place}, and the console at http://{address}/"
    );

    server.serve(engine.clone(), signals.next()).await?;
    engine.close().await?;
    tracing::info!("stopped");
    Ok(())
}

fn read_settings(path: &Path) -> Result<Settings> {
    let mut text = String::new();
    crate::lines::decoded(std::fs::File::open(path)?).read_to_string(&mut text)?;
    let known = Settings::augment_args(clap::Command::new(""));
    let known = Vec::from_iter(known.get_arguments().filter_map(clap::Arg::get_long));
    if let Some(name) =
        toml::from_str::<toml::Table>(&text)?.keys().find(|name| !known.contains(&name.as_str()))
    {
        let likeness = |own: &&&str| strsim::jaro(own, &name.to_lowercase());
        let nearest = known
            .iter()
            .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
            .filter(|own| likeness(own) > 0.7);
        let advice = nearest.map_or_else(
            || format!("the settings are {}", known.join(", ")),
            |own| format!("did you mean {own}?"),
        );
        bail!("there is no setting {name:?}; {advice}");
    }
    let mut settings: Settings = toml::from_str(&text)?;
    // Or the same file would lead to different data, depending on where the server was started.
    for own in [&mut settings.data_dir, &mut settings.tls_cert, &mut settings.tls_key]
        .into_iter()
        .flatten()
    {
        *own = path.parent().unwrap_or(path).join(&own);
    }
    Ok(settings)
}
