//! How much one broker takes on.

use std::time::Duration;

use futures_util::future::join_all;
use yizhan::{Client, ErrorKind, Message, admin::GroupChange};

#[tokio::test]
async fn topics_and_groups_are_made_only_up_to_their_limits() {
    let mq = Client::builder().timeout(Duration::from_secs(300)).connect("memory:").await.unwrap();
    let admin = mq.admin();
    for thousand in 0..100 {
        let making = (0..1000).map(async |number| {
            let name = format!("{thousand}-{number}");
            tokio::try_join!(
                mq.send(&name, Message::default()),
                admin.set_group(&name, GroupChange::default())
            )
            .unwrap();
        });
        join_all(making).await;
    }
    for refusal in [
        mq.send("more", Message::default()).await.unwrap_err(),
        mq.consumer("0-0").follow("more").receiver().await.unwrap_err(),
        mq.consumer("more").follow("0-0").receiver().await.unwrap_err(),
    ] {
        assert!(
            refusal.kind() == ErrorKind::LimitExceeded && refusal.message().contains("100,000"),
            "{refusal}"
        );
    }
    mq.send("0-0", Message::default()).await.unwrap();
    admin.delete_topic("0-1").await.unwrap();
    mq.send("more", Message::default()).await.unwrap();
}
