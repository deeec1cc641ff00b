//! A product with queues declared as in Kingdee Cosmic, and a customer's extension of it. The host
//! embeds the engine and serves it. The extension is another process, with no async runtime: it adds
//! a queue, and is refused one of the host's.
//!
//! `cargo run --example cosmic`. The host starts this same program again as the extension. With
//! `YIZHAN_URL`, both use that broker.

use std::{env, future::pending, process::Command, sync::mpsc, time::Duration};

use yizhan::{
    Client, Delivery, HandlerError, Message, blocking, handler,
    wiring::{Source, Wiring},
};
use yizhan_engine::{Engine, Opening, disk::MemoryDisk};
use yizhan_server::{Access, Server};

const HOST_URL: &str = "COSMIC_HOST_URL";
const GRACE: Duration = Duration::from_secs(30);

async fn embed_and_serve() -> Result<(Client, String), HandlerError> {
    let engine = Engine::open(MemoryDisk::default(), Opening::Embedded)?;
    let server = Server::bind("127.0.0.1:0", Access::LoopbackOnly).await?;
    let url = format!("yizhan://{}", server.address());
    tokio::spawn(server.serve(engine.clone(), pending()));
    Ok((Client::builder().attach(engine).await?, url))
}

async fn host(url: Option<String>) -> Result<String, HandlerError> {
    let (mq, url) = match url {
        Some(url) => (Client::connect(&url).await?, url),
        None => embed_and_serve().await?,
    };
    let (say, mut said) = tokio::sync::mpsc::unbounded_channel();
    let post = move |voucher: Delivery| {
        let say = say.clone();
        async move {
            let text = voucher.text()?;
            if text == "void" {
                return Ok(voucher.discard());
            }
            say.send(format!("host: posted {text}, resend {}\n", voucher.is_resend()))?;
            Ok(voucher.ack()) // or `deny`, to get it again
        }
    };
    let standard = Source::text("standard.xml", include_str!("standard.xml"));
    let wiring = Wiring::files().standard([standard]).load()?;
    let app = wiring.handler("product.PostVoucher", post).start(&mq).await?;

    let mut extension = Command::new(env::current_exe()?);
    extension.env(HOST_URL, url).env("mqConfigFiles.config", "erkai.custommqconfig.xml");
    extension.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/cosmic"));
    let ran = tokio::task::spawn_blocking(move || extension.output()).await??;
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));

    let posted = said.recv().await.unwrap_or_default();
    app.shutdown(GRACE).await?;
    Ok(String::from_utf8(ran.stdout)? + &posted)
}

fn extension(url: &str) -> Result<(), HandlerError> {
    let (mq, (say, said)) = (blocking::Client::connect(url)?, mpsc::channel());
    let audit = handler::blocking(move |audit: Delivery| {
        say.send(format!("extension: audited {}", audit.text()?))?;
        Ok(audit.ack())
    });
    // Its files are those that mqConfigFiles.config lists.
    let app = mq.wait(Wiring::files().load()?.handler("erkai.Audit", audit).start(&mq))?;
    app.refused().iter().for_each(|refusal| println!("extension: {refusal}"));

    mq.send(app.publisher(("fi", "audits"))?, Message::text("March"))?;
    println!("{}", said.recv_timeout(GRACE)?);
    let vouchers = app.publisher(("fi", "vouchers"))?;
    mq.wait(app.shutdown(GRACE))?;
    // It can still send to the host's queue.
    mq.send_batch(vouchers, ["void", "debit 10"].map(Message::text))?;
    Ok(mq.close()?)
}

fn main() -> Result<(), HandlerError> {
    if let Ok(url) = env::var(HOST_URL) {
        return extension(&url);
    }
    let url = env::var("YIZHAN_URL").ok();
    let story = tokio::runtime::Runtime::new()?.block_on(host(url.clone()))?;
    print!("{story}");
    if url.is_some() {
        return Ok(());
    }
    assert_eq!(
        story,
        "extension: erkai/custommqconfig.xml:8: error: fi.vouchers is a standard queue, and a \
         custom file can't consume or change one; choose another name\n\
         extension: audited March\n\
         host: posted debit 10, resend false\n"
    );
    Ok(())
}
