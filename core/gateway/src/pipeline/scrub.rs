//! The stage that takes credentials out of every connector's answer, a built-in's too, and opens it.

use switchboard_model::connector::{Answer, ConnectorError, redacted_error};
use switchboard_proto::json;

use crate::{Gateway, Output};

/// Both are one job, so that a long answer changes threads only once.
pub(super) async fn and_open(
    gateway: &Gateway,
    answer: Result<Answer, ConnectorError>,
) -> Result<Output, ConnectorError> {
    let redactor = gateway.services.redactor.clone();
    match answer {
        Ok(answer) => {
            let size = answer.result.len();
            let open = move || Output::open(Answer { result: redactor.json(answer.result), ..answer });
            json::off_thread_if_heavy(size, open).await
        }
        Err(error) => Err(Box::pin(redacted_error(&redactor, error)).await),
    }
}
