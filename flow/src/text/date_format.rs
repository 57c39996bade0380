//! The letters of Java's `DateTimeFormatter`, which DolphinScheduler's time expressions use.

use jiff::ZonedDateTime;

pub(super) fn format(pattern: &str, time: &ZonedDateTime) -> Result<String, String> {
    let (mut text, mut rest) = (String::new(), pattern);
    while let Some(first) = rest.chars().next() {
        if first == '\'' {
            let (quoted, after) = rest[1..].split_once('\'').ok_or("a quote is never closed")?;
            text += if quoted.is_empty() { "'" } else { quoted };
            rest = after;
            continue;
        }
        let (letters, after) = rest.split_at(rest.find(|it| it != first).unwrap_or(rest.len()));
        if first.is_ascii_alphabetic() {
            text += &time.strftime(directive(letters)?).to_string();
        } else {
            text += letters;
        }
        rest = after;
    }
    Ok(text)
}

fn directive(letters: &str) -> Result<&'static str, String> {
    Ok(match letters {
        "yyyy" | "y" | "uuuu" => "%Y",
        "yy" | "uu" => "%y",
        "M" => "%-m",
        "MM" => "%m",
        "MMM" => "%b",
        "MMMM" => "%B",
        "d" => "%-d",
        "dd" => "%d",
        "DDD" => "%j",
        "E" | "EE" | "EEE" => "%a",
        "EEEE" => "%A",
        "H" => "%-H",
        "HH" => "%H",
        "h" => "%-I",
        "hh" => "%I",
        "a" => "%p",
        "m" => "%-M",
        "mm" => "%M",
        "s" => "%-S",
        "ss" => "%S",
        "SSS" => "%3f",
        "Z" | "xx" => "%z",
        "xxx" => "%:z",
        "T" => "T",
        // Java takes these for the week's year and the year's day, which is seldom what is meant.
        "YYYY" | "YY" | "DD" => {
            return Err(format!("write `{}`, not `{letters}`", letters.to_lowercase()));
        }
        _ => {
            return Err(format!("`{letters}` is no part of a date, such as `yyyy MM dd HH mm ss`"));
        }
    })
}
