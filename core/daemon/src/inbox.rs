//! The queues that make up the operator's inbox, and the console's search of it.

use std::{collections::BTreeMap, sync::Arc};

use switchboard_gateway::inbox::Inbox;
use switchboard_model::{Error, inbox::Queue};
use switchboard_proto::v1::{
    InboxFilter, InboxItem, InboxPage, InboxSearch,
    inbox_item::{Detail, Kind},
};

use crate::{core::Core, joins::JoinQueue};

/// First what expires, then what an agent waits for.
const BY_URGENCY: [Kind; 10] = [
    Kind::Call,
    Kind::SignIn,
    Kind::Join,
    Kind::Question,
    Kind::Request,
    Kind::Review,
    Kind::Rule,
    Kind::Fact,
    Kind::Merge,
    Kind::ToolChange,
];

impl Core {
    pub fn inbox(self: &Arc<Self>) -> Inbox {
        let queues: [Arc<dyn Queue>; 5] = [
            self.authority.clone(),
            self.team.agents.clone(),
            self.team.memory.clone(),
            Arc::new(self.team.memory.rule_proposals()),
            Arc::new(JoinQueue(self.clone())),
        ];
        Inbox::new(&self.gateway, queues.into_iter().chain(self.team.tasks.queues(self.operator())))
    }

    pub async fn search_inbox(
        self: &Arc<Self>,
        InboxSearch { paging, kind }: InboxSearch,
    ) -> Result<InboxPage, Error> {
        let (paging, mut listed) =
            (paging.unwrap_or_default(), self.inbox().list(&InboxFilter::default()).await?);
        let (words, mut counts) = (paging.search(), BTreeMap::new());
        listed.items.iter().for_each(|item| *counts.entry(item.kind().to_string()).or_default() += 1);
        let has_tasks = listed
            .items
            .iter()
            .any(|item| matches!(item.kind(), Kind::Question | Kind::Review | Kind::Merge));
        let boards = if has_tasks { self.team.tasks.boards(&self.operator()).await? } else { Vec::new() };
        let is_wanted = |item: &InboxItem| {
            let (project, text) = match &item.detail {
                Some(Detail::Question(task) | Detail::Review(task) | Detail::Merge(task)) => (
                    boards.iter().find(|board| board.slug == task.board).map_or("", |board| board.project()),
                    &task.title,
                ),
                Some(Detail::Rule(rule)) => {
                    (rule.proposed.as_ref().map_or("", |text| &text.project), &rule.agent)
                }
                // Its summary may hold a restricted value.
                Some(Detail::Fact(fact)) => return words.are_in(&[&item.id, &fact.agent, &fact.key]),
                Some(Detail::Call(call)) => ("", &call.arguments_json),
                _ => ("", &item.id),
            };
            paging.shows(project) && words.are_in(&[&item.id, &item.summary, text])
        };
        listed.items.retain(|item| (kind.is_empty() || item.kind().to_string() == kind) && is_wanted(item));
        listed.items.sort_by_key(|item| BY_URGENCY.iter().position(|kind| *kind == item.kind()));
        let (items, total) = paging.take(listed.items);
        Ok(InboxPage { items, total, counts, errors: listed.errors })
    }
}
