//! The browser's part of a sign-in: asking, waiting for the operator, and collecting the code.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::json;
use switchboard_model::throttle::Source;
use switchboard_process::text::clip;
use switchboard_proto::v1::{
    OauthChoice, OauthFault, OauthRequest, OauthWaiting, oauth_reply::Reply, oauth_request::Status,
};

use crate::{
    Authority,
    call::HttpRequest,
    clients,
    clients::Client,
    digest,
    error::OauthError,
    mint, now, redirects,
    redirects::Callback,
    requests,
    requests::{Key, Request},
    resource::Resource,
};

/// A notice has room for little of an unauthenticated caller's text.
const NAME_IN_NOTICE_CHARS: usize = 60;

fn waiting(request: OauthRequest, browser_key: String) -> Reply {
    Reply::Waiting(OauthWaiting {
        request: Some(OauthRequest { connectors: Vec::new(), ..request }),
        browser_key,
    })
}

impl Authority {
    /// Until the client and its redirect are known to belong together, a fault is shown and not sent.
    pub(crate) async fn authorize(&self, call: &HttpRequest) -> Result<Reply, OauthError> {
        let client = self.named_client(call).await?;
        let uri = redirects::choose(&client.redirect_uris, call.optional("redirect_uri")?)
            .ok_or_else(|| OauthError::request("redirect_uri is not one that the app has registered."))?;
        let callback = Callback { uri, state: call.optional("state")?, issuer: &call.issuer };
        match self.begin(call, &client, &callback).await {
            Err(error @ (OauthError::Invalid(..) | OauthError::Throttled(_))) => {
                let OauthFault { code, description, .. } = error.into();
                Ok(Reply::Redirect(callback.with(&[("error", &code), ("error_description", &description)])))
            }
            outcome => outcome,
        }
    }

    async fn begin(
        &self,
        call: &HttpRequest,
        client: &Client,
        callback: &Callback<'_>,
    ) -> Result<Reply, OauthError> {
        if call.optional("response_type")? != Some("code") {
            return Err(OauthError::Invalid(
                "unsupported_response_type",
                "response_type must be code.".into(),
            ));
        }
        let challenge = call.optional("code_challenge")?.unwrap_or_default();
        let is_digest = URL_SAFE_NO_PAD.decode(challenge).is_ok_and(|bytes| bytes.len() == 32);
        if call.optional("code_challenge_method")? != Some("S256") || !is_digest {
            return Err(OauthError::request(
                "PKCE is required: send a code_challenge, with code_challenge_method S256.",
            ));
        }
        let connector = Resource::bind(Resource::asked(call)?, None)?;
        let client_name = clients::shown_name(client.name.clone());
        let (mut agents, wanted) = (self.open_agents(), call.optional("sb_agent")?);
        agents.retain(|agent| wanted.is_none_or(|wanted| wanted == agent));
        if agents.len() > 1 {
            return Ok(Reply::Choice(OauthChoice { client_name, agents }));
        }
        let closed = || OauthError::Invalid("access_denied", "No such agent is open to sign-in.".into());
        let request = Request {
            id: requests::new_id(),
            status: "pending".into(),
            client_id: client.id.clone(),
            client_name,
            agent: agents.pop().ok_or_else(closed)?,
            connector,
            redirect_uri: callback.uri.to_owned(),
            state: callback.state.map(str::to_owned),
            scope: call.optional("scope")?.map(str::to_owned),
            challenge: challenge.to_owned(),
            issuer: call.issuer.clone(),
            address: call.address.clone(),
            sign_in: None,
            parameters_sha256: Some(call.parameters_sha256()),
            is_withdrawn: false,
            created_at: now(),
            expires_at: now() + requests::PENDING_SECONDS,
        };
        // Two at once, as from a double click, must find each other.
        let _alone = self.beginning.lock().await;
        let sought = request.clone();
        let earlier = match self.read(move |db| requests::find_repeated(db, &sought)).await? {
            Some(earlier) if earlier.agent == request.agent => return self.resume(earlier).await,
            earlier => earlier,
        };
        self.limits.requests.take(call.source).map_err(OauthError::Throttled)?;

        let (browser_key, link) = (mint(""), mint(""));
        let (stored, browser_sha256, link_sha256) = (request.clone(), digest(&browser_key), digest(&link));
        self.write(move |db, _| {
            // The browser went back and chose another agent.
            if let Some(earlier) = earlier {
                requests::withdraw_one(db, &earlier.id)?;
                requests::mark_returned(db, &earlier.id)?;
            }
            Ok::<_, OauthError>(requests::insert(db, &stored, browser_sha256, link_sha256)?)
        })
        .await?;
        let shown = self.describe(&request);
        self.announce(&shown, format!("{}/oauth/approve?t={link}", call.issuer));
        Ok(waiting(shown, browser_key))
    }

    /// For a browser that has reloaded the waiting page, or come back to it.
    async fn resume(&self, request: Request) -> Result<Reply, OauthError> {
        if !request.is("pending") {
            return self.return_to_app(request).await;
        }
        let browser_key = mint("");
        let (id, browser_sha256) = (request.id.clone(), digest(&browser_key));
        self.write(move |db, _| Ok::<_, OauthError>(requests::add_reload(db, &id, browser_sha256)?)).await?;
        Ok(waiting(self.describe(&request), browser_key))
    }

    fn announce(&self, request: &OauthRequest, link: String) {
        let OauthRequest { id, agent, client_id, redirect_host, address, .. } = request;
        tracing::info!(event = "oauth_authorize_requested", id, agent, client_id, ip.json = %serde_json::json!(address));
        if self.limits.notices.take(Source::default()).is_ok() {
            // Without punctuation, a chat app cannot show the name as a link or as markup.
            let app =
                clip(&request.client_name, NAME_IN_NOTICE_CHARS).replace(|c: char| !c.is_alphanumeric(), " ");
            let text = format!(
                "Sign-in {id}: an app at {redirect_host}, calling itself \"{app}\", asks to act as {agent}. \
                 If your browser shows this code, approve it with `sb oauth approve {id}` or by the link."
            );
            self.notices.send_about("inbox", text, Some(link));
        }
    }

    pub(crate) async fn request(&self, key: Key) -> Result<Request, OauthError> {
        self.read(move |db| requests::find(db, &key)).await?.ok_or(OauthError::UnknownLink)
    }

    async fn browsers_request(&self, call: &HttpRequest) -> Result<Request, OauthError> {
        let request = self.request(Key::Browser(digest(call.optional("k")?.unwrap_or_default()))).await?;
        if call.optional("rid")? == Some(&request.id) { Ok(request) } else { Err(OauthError::UnknownLink) }
    }

    pub(crate) async fn poll(&self, call: &HttpRequest) -> Result<Reply, OauthError> {
        Ok(Reply::Json(json!({ "status": self.browsers_request(call).await?.outcome() }).to_string()))
    }

    pub(crate) async fn finish(&self, call: &HttpRequest) -> Result<Reply, OauthError> {
        self.return_to_app(self.browsers_request(call).await?).await
    }

    /// The code is minted only now, so that nothing but its hash is ever stored.
    async fn return_to_app(&self, request: Request) -> Result<Reply, OauthError> {
        if request.is("pending") {
            return Err(OauthError::Conflict(
                "This sign-in is not approved yet. Reload this page once it is.",
            ));
        }
        let code = mint("sbac_");
        let (id, code_sha256) = (request.id.clone(), digest(&code));
        let (is_issued, request) = self
            .write(move |db, _| {
                requests::mark_returned(db, &id)?;
                let is_issued = requests::issue_code(db, &id, code_sha256)?;
                Ok::<_, OauthError>((
                    is_issued,
                    requests::find(db, &Key::Id(id))?.ok_or(OauthError::UnknownLink)?,
                ))
            })
            .await?;
        let refusal = |why| [("error", "access_denied"), ("error_description", why)];
        let answer: &[_] = match request.outcome() {
            _ if is_issued => &[("code", code.as_str())],
            Status::Denied if request.is_withdrawn => &refusal("This sign-in was withdrawn."),
            Status::Denied => &refusal("The operator denied this sign-in."),
            Status::Expired => &refusal("This sign-in has expired."),
            _ => return Err(OauthError::Conflict("This sign-in has already gone back to the app.")),
        };
        Ok(Reply::Redirect(request.callback().with(answer)))
    }
}
