//! Splitting SQL into statements, with each value bound as a parameter and never pasted in.

use crate::run::{Bound, Dialect};
use crate::text::{Mistake, Piece, Template};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Statement {
    pub sql: String,
    pub params: Vec<Bound>,
    /// Its first words outside comments, in upper case.
    start: Vec<String>,
}

impl Statement {
    pub(crate) fn plain(sql: &str) -> Self {
        Self { sql: sql.to_owned(), ..Self::default() }
    }

    /// Whether it begins a transaction or ends one, if it does either.
    pub(super) fn leaves_transaction_open(&self) -> Option<bool> {
        match self.start.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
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

/// One letter of the file's SQL, or a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Item<'a> {
    Letter(char),
    Value(&'a str),
    Time(&'a str),
}

use Item::{Letter, Time, Value};

/// Its shape is wrong for every dialect. Which one it meets may be known only on the worker.
pub(crate) fn check_script(script: &Template) -> Result<(), Mistake> {
    let pieces = script.outline();
    let split = |dialect| split(&pieces, dialect);
    match split(Dialect::Postgres).or_else(|first| {
        split(Dialect::MySql).or_else(|_| split(Dialect::Sqlite)).map_err(|_| first)
    })? {
        statements if statements.is_empty() => Err(Mistake::new("there is no statement")),
        _ => Ok(()),
    }
}

/// Each part of a dotted name in quotes. A plain word means what it would without them.
pub(crate) fn quoted_name(name: &str, dialect: Dialect) -> String {
    let quote = if dialect == Dialect::Postgres { "\"" } else { "`" };
    let quoted = |part: &str| {
        let inside = part.strip_prefix('"').and_then(|part| part.strip_suffix('"'));
        // In quotes, a keyword such as `user` or `order` is a name too.
        let folded = if dialect == Dialect::Postgres && part.chars().all(is_word) {
            part.to_ascii_lowercase()
        } else {
            part.to_owned()
        };
        format!("{quote}{}{quote}", inside.unwrap_or(&folded).replace(quote, &quote.repeat(2)))
    };
    name.split('.').map(quoted).collect::<Vec<_>>().join(".")
}

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

pub(crate) fn split(pieces: &[Piece], dialect: Dialect) -> Result<Vec<Statement>, Mistake> {
    let mut items = Vec::new();
    for piece in pieces {
        match piece {
            Piece::Text(text) => items.extend(text.chars().map(Letter)),
            Piece::Value(value) => items.push(Value(value)),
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
    /// Of `BEGIN ... END` and `CASE ... END` in a routine's body.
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
            [Value(text) | Time(text), ..] => {
                self.take(1);
                let mark = self.bind(text, false);
                self.statement.sql += &mark;
            }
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

    /// Where no parameter can stand. A time can, since the file decides all of its text.
    fn copy(&mut self, count: usize) -> Result<(), Mistake> {
        for item in self.take(count) {
            match item {
                Letter(letter) => self.statement.sql.push(*letter),
                Time(time) => self.statement.sql += time,
                Value(_) => {
                    return Err(Mistake::new("a `${name}` in SQL is a bound parameter, so it cannot be part of a name or a routine's body")
                        .help("use it where a value can stand"));
                }
            }
        }
        Ok(())
    }

    fn bind(&mut self, text: &str, is_quoted: bool) -> String {
        self.statement.params.push(Bound { text: text.to_owned(), is_quoted });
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

    /// It stays, since it may be a hint to the server, but without any values.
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

    /// The quote is at `start`.
    fn quoted_length(&self, start: usize, has_escapes: bool) -> Result<usize, Mistake> {
        let (quote, mut place) = (self.rest[start], start + 1);
        loop {
            place += match self.rest.get(place..).unwrap_or_default() {
                [] => return Err(Mistake::new("a quote in the SQL is never closed")),
                [Letter('\\'), Letter(_), ..] if has_escapes => 2,
                [first, second, ..] if (*first, *second) == (quote, quote) => 2,
                [last, ..] if *last == quote => return Ok(place + 1),
                _ => 1,
            };
        }
    }

    /// One that holds values becomes its parts joined, with a parameter for each value.
    fn string(&mut self, quote: char, has_escapes: bool) -> Result<(), Mistake> {
        let length = self.quoted_length(0, has_escapes)?;
        let (mut parts, bound_before) = (Vec::new(), self.statement.params.len());
        for chunk in self.take(length)[1..length - 1]
            .chunk_by(|one, next| !matches!(one, Value(_)) && !matches!(next, Value(_)))
        {
            let mut text = String::new();
            for item in chunk {
                match item {
                    Letter(letter) => text.push(*letter),
                    Time(time) => text += &time.replace(quote, &quote.to_string().repeat(2)),
                    Value(value) => parts.push(self.bind(value, true)),
                }
            }
            parts.extend((!matches!(chunk, [Value(_)])).then(|| format!("{quote}{text}{quote}")));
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
            // An `END` that turns out to close an `IF` or a loop is given back.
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
        split(&script.parse::<Template>()?.pieces(&base, &mut |_| Ok(EVIL.into()))?, dialect)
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

    #[test]
    fn no_random_script_panics_or_lets_a_value_into_its_text() {
        let words = [
            "'",
            "\"",
            "`",
            "${a}",
            "$[yyyy]",
            ";",
            "--",
            "/*",
            "*/",
            "\n",
            " ",
            "$$",
            "E",
            "\\",
            "#",
            "é",
            "create trigger ",
            "begin ",
            "end ",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let script: String =
                (0..random.usize(..10)).map(|_| words[random.usize(..words.len())]).collect();
            for dialect in [Dialect::Sqlite, Dialect::Postgres, Dialect::MySql] {
                assert!(
                    statements(&script, dialect)
                        .iter()
                        .flatten()
                        .all(|it| !it.sql.contains("DROP")),
                    "{script:?}"
                );
            }
        }
    }
}
