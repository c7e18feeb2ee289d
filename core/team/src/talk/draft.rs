//! A message on its way to its readers' mailboxes.

use jiff::Timestamp;
use switchboard_model::{
    Error, identity::Agent, marks::items, policy::Policy, random::unused_id, sessions::Sessions,
};
use switchboard_process::text::clip;
use switchboard_proto::v1::{MailMessage, Mark};
use switchboard_store::rusqlite::Connection;

use super::{address, mailbox, waking};
use crate::wake::Source;

const MAX_UNREAD: u64 = 250_000;
/// The namespaces, projects and sessions, taken together, in which one reader may have unread mail.
const MAX_MAILBOXES: u64 = 1000;

pub(super) enum Address {
    To {
        name: String,
        thread: Option<String>,
    },
    Broadcast,
    /// To the sender of a message, which is looked for in the draft's namespace or `anywhere`.
    Reply {
        id: String,
        anywhere: bool,
    },
}

pub(super) struct Draft {
    pub from: String,
    /// Empty if the sender has none, as are the projects.
    pub from_session: String,
    pub from_project: String,
    pub project: String,
    pub address: Address,
    pub namespace: String,
    pub body: String,
    pub source: Source,
    pub mark: Option<Mark>,
}

impl Draft {
    pub fn deliver(
        self,
        db: &Connection,
        policy: &Policy,
        sessions: &Sessions,
    ) -> Result<MailMessage, Error> {
        let (source, mark, mail) = (self.source, self.mark.clone(), self.address(db, policy, sessions)?);
        let project = mail.project.clone();
        let sent = store(db, policy, mail, |agent| sessions.named(agent, &project).is_ok())?;
        items::stamp(db, &sent.id, mark.as_ref())?;
        // An agent's broadcast would start a turn of every other.
        if sent.to != address::EVERYONE || source == Source::Operator {
            waking::let_wake(db, sent.seq, source)?;
        }
        Ok(sent)
    }

    /// Works out its id, thread and destination. A reply acknowledges what it answers.
    fn address(self, db: &Connection, policy: &Policy, sessions: &Sessions) -> Result<MailMessage, Error> {
        let Self { from, from_project, from_session, project, address, namespace, body, .. } = self;
        let now = Timestamp::now();
        let id =
            unused_id::<4, _>(&now.strftime("%Y%m%d_%H%M%S_").to_string(), |id| mailbox::has_id(db, id))?;
        let (thread, created) = (id.clone(), mailbox::time(now));
        let mail = MailMessage {
            id,
            thread,
            created,
            namespace,
            from,
            from_project,
            from_session,
            project,
            message: body,
            ..Default::default()
        };
        Ok(match address {
            Address::Broadcast => {
                MailMessage { to: address::EVERYONE.into(), r#type: "broadcast".into(), ..mail }
            }
            Address::To { name, thread } => {
                let thread = match thread.filter(|earlier| !earlier.is_empty()) {
                    Some(earlier) => mailbox::thread_of(db, Some(&mail.from), &earlier, &mail.namespace)?
                        .ok_or_else(|| {
                            error!(
                                NotFound,
                                "thread: you have no message {:?} in this namespace",
                                clip(&earlier, 100)
                            )
                        })?,
                    None => mail.thread.clone(),
                };
                let mail = MailMessage { r#type: "direct".into(), thread, ..mail };
                match address::session(policy, sessions, &mail.from, &name)? {
                    Some(session) => MailMessage {
                        to: session.agent.clone(),
                        to_session: session.name.clone(),
                        project: session.workspace().project_name().unwrap_or_default().to_owned(),
                        ..mail
                    },
                    None => MailMessage { to: name, ..mail },
                }
            }
            Address::Reply { id, anywhere } => {
                let answered =
                    mailbox::received(db, &mail.from, &id, (!anywhere).then_some(&*mail.namespace))?;
                let MailMessage { seq, namespace, from, from_session, from_project: project, thread, .. } =
                    answered.ok_or_else(|| error!(NotFound, "you have no message {id}"))?;
                mailbox::ack(db, &mail.from, seq)?;
                let (r#type, reply_to) = ("reply".into(), Some(id));
                MailMessage {
                    to: from,
                    to_session: from_session,
                    r#type,
                    reply_to,
                    namespace,
                    project,
                    thread,
                    ..mail
                }
            }
        })
    }
}

/// `works_there` says whether an agent may work in the message's project.
fn store(
    db: &Connection,
    policy: &Policy,
    mut mail: MailMessage,
    works_there: impl Fn(&Agent) -> bool,
) -> Result<MailMessage, Error> {
    let readers = address::recipients(policy, &mail.from, &mail.to).map_err(|error| match mail.reply_to {
        // The message was found. Its sender is gone.
        Some(_) => error!(Conflict, "{error}"),
        None => error,
    })?;
    mail.to = mail.to.trim().to_lowercase();
    let (is_broadcast, mut copies) = (mail.to == address::EVERYONE, Vec::new());
    for reader in readers {
        let project = match policy.registry.get(&reader) {
            _ if mail.project.is_empty() => "",
            Some(agent) if works_there(agent) => &mail.project,
            _ if is_broadcast => continue,
            // It can have no session there, so it gets the message wherever it is.
            _ => "",
        };
        let (unread, mailboxes) = mailbox::load(db, &reader)?;
        let fits = mailboxes < MAX_MAILBOXES || mailbox::exists(db, &reader, project, &mail)?;
        if fits && unread < MAX_UNREAD {
            copies.push((reader, project.to_owned()));
        } else if !is_broadcast {
            return Err(error!(
                NotAllowed,
                "The mailbox of {reader} is full: it takes {MAX_UNREAD} unread messages in {MAX_MAILBOXES} namespaces, projects and sessions"
            ));
        }
    }
    let seq = mailbox::deliver(db, &mail, &copies)?;
    Ok(MailMessage { seq, unread_by: copies.into_iter().map(|(reader, _)| reader).collect(), ..mail })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::talk::tests::{database, mail};

    #[test]
    fn a_full_mailbox_refuses_mail() {
        let (db, policy) = (database(), Policy::default());
        let send = |number: u64, namespace: u64| {
            store(
                &db,
                &policy,
                MailMessage { namespace: namespace.to_string(), ..mail(number, "operator") },
                |_| true,
            )
        };
        (0..MAX_MAILBOXES).for_each(|namespace| _ = send(0, namespace).unwrap());

        assert!(send(1, MAX_MAILBOXES).unwrap_err().to_string().contains("is full"));
        assert!(send(1, 0).is_ok());
    }
}
