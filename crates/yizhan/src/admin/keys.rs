//! A server's access keys. Managing them needs the admin right on all topics and groups.

use yizhan_core::{
    Result,
    operation::{KeyCall, KeyReport, Reply, Request, Secret},
};

use super::Admin;

impl Admin {
    /// Makes a key with a new secret, or with one that programs use already, and gives the secret.
    /// From the first key on, every request to the server needs one, and so does this client.
    pub async fn create_key(&self, key: KeyReport, secret: Option<Secret>) -> Result<Secret> {
        let secret = secret.unwrap_or(Secret::from_random(crate::random_identity()?));
        self.ask_keys(KeyCall::Create(key, secret.clone())).await.map(|_| secret)
    }

    /// Every key, by name.
    pub async fn keys(&self) -> Result<Vec<KeyReport>> {
        if let Reply::Keys(keys) = self.ask_keys(KeyCall::List).await? {
            Ok(keys)
        } else {
            Err(Reply::unexpected())
        }
    }

    /// Removes a key, and ends its connections. Removing the last one does not open the server.
    pub async fn revoke_key(&self, name: impl AsRef<str>) -> Result<()> {
        self.ask_keys(KeyCall::Revoke(name.as_ref().parse()?)).await.map(drop)
    }

    async fn ask_keys(&self, call: KeyCall) -> Result<Reply> {
        Ok(self.0.ask(Request::Key(Box::new(call))).await?.0)
    }
}
