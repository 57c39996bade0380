//! Splitting SQL into statements, with each value bound as a parameter and never pasted in.

use super::surroundings::Surroundings;
use crate::run::{Bound, Dialect};
use crate::text::{Mistake, Piece, TaskValue, Template, ValueKind};

/// A piece of SQL, with the shape that it has if it is a value.
#[derive(Debug, Clone)]
pub(crate) struct Part(pub Piece, pub ValueKind);

impl From<Piece> for Part {
    fn from(piece: Piece) -> Self {
        Self(piece, ValueKind::Single)
    }
}

impl From<TaskValue> for Part {
    fn from(value: TaskValue) -> Self {
        Self(Piece::Value(value.text), value.kind)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Statement {
    pub sql: String,
    pub params: Vec<Bound>,
    /// Its first words outside comments, in upper case.
    start: Vec<String>,
    has_value_for_name: bool,
}

impl Statement {
    pub(crate) fn plain(sql: &str) -> Self {
        Self { sql: sql.to_owned(), ..Self::default() }
    }

    /// Our own SQL, which has a mark for each of the parameters.
    pub(super) fn bound(sql: String, params: Vec<Bound>) -> Self {
        Self { sql, params, ..Self::default() }
    }

    pub(crate) fn first_words(&self) -> Vec<&str> {
        self.start.iter().map(String::as_str).collect()
    }

    /// Whether the first of them, apart from settings and a `begin`, makes something.
    pub(super) fn starts_by_creating(all: &[Self]) -> bool {
        let mut verbs = all.iter().filter_map(|statement| statement.start.first());
        verbs
            .find(|verb| !["BEGIN", "PRAGMA", "DROP"].contains(&verb.as_str()))
            .is_some_and(|it| it == "CREATE")
    }

    /// Whether it begins a transaction or ends one, if it does either.
    pub(super) fn leaves_transaction_open(&self) -> Option<bool> {
        match self.first_words().as_slice() {
            ["BEGIN", ..] | ["START", "TRANSACTION", ..] => Some(true),
            ["ROLLBACK", rest @ ..] if rest.contains(&"TO") => None,
            ["COMMIT" | "END" | "ROLLBACK", ..] => Some(false),
            _ => None,
        }
    }

    /// Whether it can have a body with semicolons of its own.
    fn defines_routine(&self) -> bool {
        let mut kinds = self
            .start
            .iter()
            .take_while(|word| !["TABLE", "VIEW", "INDEX"].contains(&word.as_str()));
        self.start.first().is_some_and(|word| word == "CREATE")
            && kinds
                .any(|word| ["TRIGGER", "PROCEDURE", "FUNCTION", "EVENT"].contains(&word.as_str()))
    }
}

/// One character of the file's SQL, or a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Item<'a> {
    Letter(char),
    Value(&'a str, ValueKind),
    Time(&'a str),
}

use Item::{Letter, Time, Value};

fn outline(script: &Template) -> Vec<Part> {
    script.outline().into_iter().map(Part::from).collect()
}

/// The statements with empty values, in the first dialect that can read them.
fn outline_statements(script: &Template) -> Vec<Statement> {
    let dialects = [Dialect::Postgres, Dialect::MySql, Dialect::Sqlite];
    let statements = dialects.into_iter().find_map(|dialect| split(&outline(script), dialect).ok());
    statements.unwrap_or_default()
}

/// Refuses a value where a column must have been meant.
pub(crate) fn check_meaning(script: &Template) -> Result<(), Mistake> {
    match outline_statements(script).iter().any(|statement| statement.has_value_for_name) {
        true => Err(Mistake::new("a `${name}` in SQL is a bound value, so it cannot name a column")
            .help("write the column's name, or choose among columns with `case ${name} when 'a' then a end`")),
        false => Ok(()),
    }
}

/// Refuses a script that is malformed in every dialect, since its dialect may be known only on the
/// worker.
pub(crate) fn check_script(script: &Template) -> Result<(), Mistake> {
    let pieces = outline(script);
    let split = |dialect| split(&pieces, dialect);
    match split(Dialect::Postgres).or_else(|first| {
        split(Dialect::MySql).or_else(|_| split(Dialect::Sqlite)).map_err(|_| first)
    })? {
        statements if statements.is_empty() => Err(Mistake::new("there is no statement")),
        _ => Ok(()),
    }
}

/// Whether the script begins or ends a transaction.
pub(crate) fn has_own_transaction(script: &Template) -> bool {
    outline_statements(script).iter().any(|it| it.leaves_transaction_open().is_some())
}

/// Each part of a dotted name in quotes. A plain word means what it would without them.
pub(crate) fn quoted_name(name: &str, dialect: Dialect) -> String {
    let quoted = |part: &str| {
        let inside = part.strip_prefix('"').and_then(|part| part.strip_suffix('"'));
        // In quotes, a keyword such as `user` or `order` is a name too.
        let folded = if dialect == Dialect::Postgres && part.chars().all(is_word) {
            part.to_ascii_lowercase()
        } else {
            part.to_owned()
        };
        quoted_exactly(inside.unwrap_or(&folded), dialect)
    };
    name.split('.').map(quoted).collect::<Vec<_>>().join(".")
}

/// One name in quotes, with its dots and its letter case.
pub(super) fn quoted_exactly(name: &str, dialect: Dialect) -> String {
    let quote = if dialect == Dialect::Postgres { "\"" } else { "`" };
    format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
}

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

pub(crate) fn split(parts: &[Part], dialect: Dialect) -> Result<Vec<Statement>, Mistake> {
    let mut items = Vec::new();
    for Part(piece, kind) in parts {
        match piece {
            Piece::Text(text) => items.extend(text.chars().map(Letter)),
            Piece::Value(value) => items.push(Value(value, *kind)),
            Piece::Time(time) => items.push(Time(time)),
        }
    }
    let mut splitter = Splitter {
        rest: &items,
        dialect,
        statement: Statement::default(),
        has_code: false,
        depth: 0,
        done: Vec::new(),
    };
    while !splitter.rest.is_empty() {
        splitter.step()?;
    }
    splitter.end_statement();
    if splitter.done.iter().rev().find_map(Statement::leaves_transaction_open) == Some(true) {
        return Err(Mistake::new(
            "the SQL begins a transaction that it never ends, so its changes would be lost",
        )
        .help("end it with `commit`"));
    }
    Ok(splitter.done)
}

struct Splitter<'a> {
    rest: &'a [Item<'a>],
    dialect: Dialect,
    statement: Statement,
    has_code: bool,
    /// The nesting of `BEGIN ... END` and `CASE ... END` in a routine's body.
    depth: usize,
    done: Vec<Statement>,
}

impl<'a> Splitter<'a> {
    fn step(&mut self) -> Result<(), Mistake> {
        let is_mysql = self.dialect == Dialect::MySql;
        match *self.rest {
            [Letter('-'), Letter('-'), Letter(next), ..] if is_mysql && !next.is_whitespace() => {
                self.copy(1)?
            }
            [Letter('-'), Letter('-'), ..] => return self.comment(2, "\n"),
            [Letter('#'), ..] if is_mysql => return self.comment(1, "\n"),
            [Letter('/'), Letter('*'), ..] => return self.comment(2, "*/"),
            [Letter(';'), ..] if self.depth == 0 => {
                self.take(1);
                self.end_statement();
                return Ok(());
            }
            [Letter(space), ..] if space.is_whitespace() => return self.copy(1),
            [Letter('\''), ..] => self.string('\'', is_mysql)?,
            [Letter('"'), ..] if is_mysql => self.string('"', true)?,
            [Letter('e' | 'E'), Letter('\''), ..] if self.dialect == Dialect::Postgres => {
                self.copy(self.quoted_length(1, true)?)?
            }
            [Letter('"' | '`'), ..] => self.copy(self.quoted_length(0, false)?)?,
            [Letter('$'), ..] if self.dialect == Dialect::Postgres => self.dollar_quoted()?,
            [Letter(letter), ..] if is_word(letter) => self.word()?,
            [Value(text, kind), ..] => {
                self.value(TaskValue { text: text.to_owned(), kind }, true)?
            }
            [Time(text), ..] => self.value(TaskValue::single(text), false)?,
            _ => self.copy(1)?,
        }
        self.has_code = true;
        Ok(())
    }

    fn take(&mut self, count: usize) -> &'a [Item<'a>] {
        let taken;
        (taken, self.rest) = self.rest.split_at(count.min(self.rest.len()));
        taken
    }

    /// Copies items to a position where no parameter can stand. A time is allowed, since the file
    /// decides all of its text.
    fn copy(&mut self, count: usize) -> Result<(), Mistake> {
        for item in self.take(count) {
            match item {
                Letter(letter) => self.statement.sql.push(*letter),
                Time(time) => self.statement.sql += time,
                Value(..) => {
                    return Err(Mistake::new("a `${name}` in SQL is a bound parameter, so it cannot be part of a name or a routine's body")
                        .help("use it where a value can stand"));
                }
            }
        }
        Ok(())
    }

    /// The SQL around the next `length` items.
    fn surroundings(&self, length: usize) -> Surroundings {
        let letter = |item: &Item<'_>| if let Letter(letter) = item { *letter } else { '?' };
        let after = String::from_iter(self.rest.iter().skip(length).take(40).map(letter));
        Surroundings::between(&self.statement.sql, &after)
    }

    /// Within `in (...)`, a list becomes one parameter for each of its items.
    fn value(&mut self, value: TaskValue, is_named: bool) -> Result<(), Mistake> {
        let surroundings = self.surroundings(1);
        self.take(1);
        surroundings.check_value(&value)?;
        self.statement.has_value_for_name |= is_named && surroundings.wants_name();
        let is_list = surroundings.is_choice()
            && (value.kind == ValueKind::List || !value.text.trim().is_empty());
        let items = if is_list { value.items(None) } else { vec![value] };
        if is_list && items.iter().any(TaskValue::has_parts) {
            return Err(Mistake::new(
                "`in (...)` takes a list of single values, and not of rows or lists",
            )
            .help("make one column the output"));
        }
        let mut marks = Vec::new();
        for TaskValue { text, kind } in items {
            let (is_null, is_compared) = (kind == ValueKind::Null, surroundings.is_compared());
            marks.push(self.bind(Bound { text, is_null, is_compared, is_quoted: false }));
        }
        if marks.is_empty() {
            return self.no_choices(&surroundings);
        }
        self.statement.sql += &marks.join(", ");
        Ok(())
    }

    /// Writes an empty list, which only SQLite accepts as `in ()`.
    fn no_choices(&mut self, surroundings: &Surroundings) -> Result<(), Mistake> {
        let sql = &mut self.statement.sql;
        match self.dialect {
            _ if !surroundings.is_all_choices() => {
                return Err(Mistake::new("an empty list must be all that stands in `in (...)`"));
            }
            Dialect::MySql => *sql += "SELECT NULL FROM DUAL WHERE FALSE",
            Dialect::Postgres => {
                let word = if surroundings.is_negated() { "not" } else { "in" };
                sql.truncate(sql.to_ascii_lowercase().rfind(word).unwrap_or(sql.len()));
                *sql += if surroundings.is_negated() { "<> ALL('{}'" } else { "= ANY('{}'" };
            }
            Dialect::Sqlite => {}
        }
        Ok(())
    }

    fn bind(&mut self, param: Bound) -> String {
        self.statement.params.push(param);
        if self.dialect == Dialect::Postgres {
            format!("${}", self.statement.params.len())
        } else {
            "?".into()
        }
    }

    /// How many items come up to the end of the first `end` that starts at `from` or later.
    fn length_through(&self, from: usize, end: &[Item<'_>]) -> Option<usize> {
        Some(from + self.rest.get(from..)?.windows(end.len()).position(|it| it == end)? + end.len())
    }

    /// Copies a comment, since it may be a hint to the server, but leaves out any values.
    fn comment(&mut self, start: usize, end: &str) -> Result<(), Mistake> {
        let length = self
            .length_through(start, &end.chars().map(Letter).collect::<Vec<_>>())
            .unwrap_or(self.rest.len());
        let letters = self
            .take(length)
            .iter()
            .map(|item| if let Letter(letter) = item { *letter } else { ' ' });
        self.statement.sql.extend(letters);
        Ok(())
    }

    /// The length of the quoted text whose opening quote is at `start`.
    fn quoted_length(&self, start: usize, has_escapes: bool) -> Result<usize, Mistake> {
        let (quote, mut surroundings) = (self.rest[start], start + 1);
        loop {
            surroundings += match self.rest.get(surroundings..).unwrap_or_default() {
                [] => return Err(Mistake::new("a quote in the SQL is never closed")),
                [Letter('\\'), Letter(_), ..] if has_escapes => 2,
                [first, second, ..] if (*first, *second) == (quote, quote) => 2,
                [last, ..] if *last == quote => return Ok(surroundings + 1),
                _ => 1,
            };
        }
    }

    /// Copies a string. One that holds values becomes a concatenation, with a parameter for each
    /// value.
    fn string(&mut self, quote: char, has_escapes: bool) -> Result<(), Mistake> {
        let length = self.quoted_length(0, has_escapes)?;
        if matches!(self.rest[..length], [_, Value(_, ValueKind::List), _])
            && self.surroundings(length).is_all_choices()
        {
            return Err(Mistake::new("a list in quotes is one value").help("write `in (${name})`"));
        }
        let (mut parts, bound_before) = (Vec::new(), self.statement.params.len());
        for chunk in self.take(length)[1..length - 1]
            .chunk_by(|one, next| !matches!(one, Value(..)) && !matches!(next, Value(..)))
        {
            let mut text = String::new();
            for item in chunk {
                match item {
                    Letter(letter) => text.push(*letter),
                    Time(time) => text += &time.replace(quote, &quote.to_string().repeat(2)),
                    Value(value, kind) => {
                        // NULL within a longer string would make all of that NULL.
                        let is_null = *kind == ValueKind::Null && length == 3;
                        let text = (*value).to_owned();
                        parts.push(self.bind(Bound {
                            text,
                            is_null,
                            is_quoted: true,
                            is_compared: false,
                        }));
                    }
                }
            }
            parts.extend((!matches!(chunk, [Value(..)])).then(|| format!("{quote}{text}{quote}")));
        }
        let string = match (parts.as_slice(), self.dialect) {
            ([], _) => format!("{quote}{quote}"),
            ([only], _) => only.clone(),
            (_, Dialect::MySql) => format!("CONCAT({})", parts.join(", ")),
            _ => format!("({})", parts.join(" || ")),
        };
        // Only a literal can follow the name of a type, as in `date '2026-01-02'`.
        let before = self.statement.sql.trim_end();
        let word = before.rsplit(|letter| !is_word(letter)).next().unwrap_or_default().to_owned();
        let is_typed = ["date", "time", "timestamp", "timestamptz", "interval"]
            .contains(&&*word.to_lowercase());
        if is_typed
            && self.dialect == Dialect::Postgres
            && self.statement.params.len() > bound_before
        {
            self.statement.sql.truncate(before.len() - word.len());
            self.statement.sql += &format!("CAST({string}::text AS {word})");
        } else {
            self.statement.sql += &string;
        }
        Ok(())
    }

    fn dollar_quoted(&mut self) -> Result<(), Mistake> {
        let tag = 1 + self.rest[1..]
            .iter()
            .take_while(|item| matches!(item, Letter(letter) if is_word(*letter)))
            .count();
        if self.rest.get(tag) != Some(&Letter('$')) {
            return self.copy(1);
        }
        let length = self.length_through(tag + 1, &self.rest[..=tag]);
        self.copy(length.ok_or_else(|| Mistake::new("a `$$` in the SQL is never closed"))?)
    }

    fn word(&mut self) -> Result<(), Mistake> {
        let length = self
            .rest
            .iter()
            .take_while(|item| !matches!(item, Letter(letter) if !is_word(*letter)))
            .count();
        let start = self.statement.sql.len();
        self.copy(length)?;
        let word = self.statement.sql[start..].to_uppercase();
        if self.statement.defines_routine() {
            let before =
                self.statement.sql[..start].trim_end().rsplit(|letter| !is_word(letter)).next();
            // The `END` before did not lower the depth after all if it closes an `IF` or a loop.
            match (word.as_str(), before.is_some_and(|before| before.eq_ignore_ascii_case("END"))) {
                ("BEGIN" | "CASE", false) | ("IF" | "LOOP" | "WHILE" | "REPEAT", true) => {
                    self.depth += 1
                }
                ("END", _) => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        } else if self.statement.start.len() < 8 {
            self.statement.start.push(word);
        }
        Ok(())
    }

    fn end_statement(&mut self) {
        let statement = std::mem::take(&mut self.statement);
        if std::mem::take(&mut self.has_code) {
            self.done.push(Statement { sql: statement.sql.trim().to_owned(), ..statement });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVIL: &str = "'); DROP TABLE t; -- \\";

    fn statements(script: &str, dialect: Dialect) -> Result<Vec<Statement>, Mistake> {
        let base = "2026-01-02T00:00[UTC]".parse().unwrap();
        let pieces = script.parse::<Template>()?.pieces(&base, &mut |_| Ok(EVIL.into()))?;
        split(&Vec::from_iter(pieces.into_iter().map(Part::from)), dialect)
    }

    #[test]
    fn values_are_bound_and_statements_end_only_at_their_own_semicolons() {
        use Dialect::*;
        for (dialect, script, expected) in [
            (
                Postgres,
                "select date '${a}' - Interval '${a} days', date '2026-01-02'",
                "select CAST($1::text AS date) - CAST(($2 || ' days')::text AS Interval), date '2026-01-02'",
            ),
            (
                MySql,
                "create or replace definer=current_user procedure q() begin select 1; end; create table event (begin int); begin; commit",
                "create or replace definer=current_user procedure q() begin select 1; end ¦ create table event (begin int) ¦ begin ¦ commit",
            ),
            (Sqlite, "select ${a}, '${a}', 'it''s ${a}%';", "select ?, ?, ('it''s ' || ? || '%')"),
            (
                Postgres,
                "select ${a}::int, '%${a}'; select ${a}",
                "select $1::int, ('%' || $2) ¦ select $1",
            ),
            (MySql, r"select 'a\';${a}', `b;` # ${a};", r"select CONCAT('a\';', ?), `b;` #  ;"),
            (
                Sqlite,
                "-- it's; ${a}\nselect ';' /* ; */; ; -- end",
                "-- it's;  \nselect ';' /* ; */",
            ),
            (
                Postgres,
                r"do $x$ begin; end $x$; select E'\';', '\'",
                r"do $x$ begin; end $x$ ¦ select E'\';', '\'",
            ),
            (
                Sqlite,
                "select * from t_$[yyyyMM] where a = $[yyyy-MM-dd] or b = '$[yyyy]'",
                "select * from t_202601 where a = ? or b = '2026'",
            ),
            (
                Sqlite,
                "create trigger t after insert on a begin select case 1 when 1 then 2 end; end; select ''",
                "create trigger t after insert on a begin select case 1 when 1 then 2 end; end ¦ select ''",
            ),
            (
                MySql,
                "create procedure p() begin if 1 then select 1; end if; case 1 when 1 then select 2; end case; end; call p()",
                "create procedure p() begin if 1 then select 1; end if; case 1 when 1 then select 2; end case; end ¦ call p()",
            ),
        ] {
            let all: Vec<_> =
                statements(script, dialect).unwrap().into_iter().map(|it| it.sql).collect();
            assert_eq!(all.join(" ¦ "), expected);
        }
        for script in [
            "select * from t_${a}",
            r#"select "${a}""#,
            "do $$ ${a} $$",
            "select 'a",
            "begin; commit; begin; savepoint a; rollback to a",
        ] {
            assert!(statements(script, Postgres).is_err(), "{script}");
        }
    }
}
