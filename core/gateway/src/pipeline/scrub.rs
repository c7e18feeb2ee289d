//! The stage that takes credentials out of every connector's answer, a built-in's too.

use switchboard_model::connector::{Answer, ConnectorError, redacted};

use crate::Gateway;

pub(super) async fn answer(
    gateway: &Gateway,
    answer: Result<Answer, ConnectorError>,
) -> Result<Answer, ConnectorError> {
    let result = answer.as_ref().map(|answer| answer.result.clone()).map_err(Clone::clone);
    let result = redacted(&gateway.services.redactor, result).await?;
    Ok(Answer { result, ..answer? })
}
