//! Drafts a contract's `[reply]` table.

use super::{
    REQUEST_IDS, is_strategy, key,
    request::Drafted,
    sample::{Field, Form},
    string, to_do, unused_comment,
};

const CHOICE: &str = "{ bid = true, no_bid = false }";
const YES_WORDS: [&str; 11] =
    ["accept", "accepted", "isaccept", "isinterested", "interested", "isbid", "bid", "ok", "hit", "ishit", "agree"];
const CODE_WORDS: [&str; 10] =
    ["code", "status", "statuscode", "ret", "retcode", "result", "resultcode", "errcode", "bidtype", "success"];

struct Drafter<'a> {
    request: &'a Drafted,
    unused: Vec<&'a str>,
}

pub fn draft(fields: &[Field], request: &Drafted) -> String {
    let mut drafter = Drafter { request, unused: Vec::new() };
    let lines = drafter.fields(fields, false);
    if lines.is_empty() {
        return format!("# Give each of the reply's fields, as in: accept = {CHOICE}\naccept = {}\n", to_do());
    }
    lines.join("\n") + "\n" + &unused_comment(drafter.unused)
}

fn is_yes(field: &Field) -> bool {
    matches!(field.form, Form::Bool) && !field.is_list && field.is_named(&YES_WORDS)
}

impl<'a> Drafter<'a> {
    /// Returns a `name = value` for each field that can be drafted. `is_item` is true inside a list of strategies.
    fn fields(&mut self, fields: &'a [Field], is_item: bool) -> Vec<String> {
        let mut lines = Vec::new();
        for field in fields {
            let unused_before = self.unused.len();
            match self.value(field, is_item).or_else(|| field.is_required.then(to_do)) {
                Some(value) => lines.push(format!("{} = {value}", key(&field.name))),
                None => {
                    self.unused.truncate(unused_before);
                    self.unused.push(&field.path);
                }
            }
        }
        lines
    }

    fn value(&mut self, field: &'a Field, is_item: bool) -> Option<String> {
        let word = field.word();
        if let Some(children) = field.children() {
            let is_of_strategies =
                field.is_list && !is_item && children.iter().any(|it| is_strategy(it) && !it.is_list);
            if field.is_list && !is_of_strategies {
                return None;
            }
            let inner = Some(self.fields(children, is_item || field.is_list).join(", ")).filter(|it| !it.is_empty())?;
            let over = if self.request.has_strategies && children.iter().any(is_yes) { "asked" } else { "bids" };
            let each = if field.is_list { format!("each = \"{over}\", ") } else { String::new() };
            return Some(format!("{{ {each}fields = {{ {inner} }} }}"));
        }
        let is_weight =
            ["weight", "factor", "coef", "ratio"].iter().any(|it| word.contains(it)) && !word.contains("cpc");
        Some(match field.form {
            _ if is_strategy(field) && field.is_list => (!is_item).then(|| string("$bids"))?,
            _ if is_strategy(field) && !is_item && word.ends_with('s') => {
                "{ value = \"$bids\", separator = \",\" }".into()
            }
            _ if is_strategy(field) => string("$strategy"),
            _ if field.is_list => return None,
            _ if is_yes(field) => CHOICE.into(),
            _ if field.is_named(&CODE_WORDS) => to_do(),
            Form::Text | Form::Whole if self.request.has_id && !is_item && field.is_named(&REQUEST_IDS) => {
                string("$id")
            }
            Form::Fraction if is_weight => string("$weight"),
            Form::Text if field.is_named(&["msg", "message"]) => {
                string(field.sample.as_ref()?.as_str().filter(|it| !it.starts_with('$'))?)
            }
            _ => return None,
        })
    }
}
