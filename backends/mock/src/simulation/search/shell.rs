//! The commands that a report prints.

/// A line that runs `words` with `variables` set, and leaves the user's shell as it was.
pub(super) fn line(variables: &[(&str, &str)], words: &[String]) -> String {
    if cfg!(windows) { for_windows(variables, words) } else { for_unix(variables, words) }
}

fn for_unix(variables: &[(&str, &str)], words: &[String]) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    let set = |(name, value): &(&str, &str)| {
        format!("{name}={} ", quoter.quote(value).unwrap_or_default())
    };
    let command = quoter.join(words.iter().map(String::as_str)).unwrap_or_default();
    variables.iter().map(set).chain([command]).collect()
}

/// Neither PowerShell nor `cmd` can set a variable for one command, but both can start a `cmd`.
fn for_windows(variables: &[(&str, &str)], words: &[String]) -> String {
    const OPERATORS: [char; 7] = ['^', '&', '|', '<', '>', '(', ')'];
    let set = |(name, value): &(&str, &str)| {
        let escape = |value: String, operator| value.replace(operator, &format!("^{operator}"));
        // A space before the `&&` would be part of the value.
        format!("set {name}={}&& ", OPERATORS.into_iter().fold(value.to_string(), escape))
    };
    let quote = |word: &String| {
        if word.is_empty() || word.contains([' ', '\t', '"']) || word.contains(OPERATORS) {
            format!("\"{}\"", word.replace('"', "\"\""))
        } else {
            word.clone()
        }
    };
    let (variables, words) = (variables.iter().map(set), Vec::from_iter(words.iter().map(quote)));
    format!("cmd /c \"{}{}\"", String::from_iter(variables), words.join(" "))
}

#[test]
fn each_shell_gets_its_own_quoting() {
    let (variables, words) = ([("A", "1"), ("B", "@R&D x")], ["my test", "a::b"].map(String::from));
    assert_eq!(for_unix(&variables, &words), "A=1 B='@R&D x' 'my test' a::b");
    assert_eq!(
        for_windows(&variables, &words),
        r#"cmd /c "set A=1&& set B=@R^&D x&& "my test" a::b""#
    );
}
