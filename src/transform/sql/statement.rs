//! Parses a query, and refuses every clause but `SELECT`, `FROM` and `WHERE`.

use std::mem::take;

use sqlparser::ast::{self, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, Statement, TableFactor};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::excerpt;
use super::expression::{MAX_DEPTH, Scope, too_deep};
use super::tree::{Expr, Item, Query};

/// Not counting literals and commas, so that a list for `IN` may be long.
const MAX_TOKENS: usize = 10_000;

/// `sqlparser` recurses to print or drop a chain of operators, which may be as long as the query.
const STACK_SIZE: usize = 128 << 20;

const ONLY_SELECT: &str = "write one statement of the form SELECT … FROM … WHERE …";

impl Query {
    /// Finds every mistake that does not depend on a table's columns.
    pub fn parse(text: &str) -> Result<Self, String> {
        std::thread::scope(|scope| {
            let parser =
                std::thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, || parse(text));
            let parser = parser.map_err(|error| format!("cannot start a thread to parse it: {error}"))?;
            parser.join().unwrap_or_else(|_| Err("the parser failed".to_owned()))
        })
    }
}

#[derive(Debug)]
struct SeaTunnel;

impl Dialect for SeaTunnel {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || matches!(character, '_' | '$')
    }

    fn allow_extract_custom(&self) -> bool {
        true
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    /// `||` binds less tightly than arithmetic.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        (parser.peek_token_ref().token == Token::StringConcat)
            .then(|| Ok(self.prec_value(Precedence::PgOther)))
    }

    /// Otherwise a broken expression is taken for a column of that name, and the error is about what follows.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        matches!(keyword, Keyword::CASE | Keyword::NOT)
    }
}

fn parse(text: &str) -> Result<Query, String> {
    let tokens =
        Tokenizer::new(&SeaTunnel, text).tokenize_with_location().map_err(|error| error.to_string())?;
    let is_free = |token: &Token| {
        matches!(
            token,
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
        )
    };
    if tokens.iter().filter(|it| !is_free(&it.token)).count() > MAX_TOKENS {
        return Err(format!(
            "it has more than {MAX_TOKENS} names and operators. Use IN for a long list of values"
        ));
    }
    let mut parser =
        Parser::new(&SeaTunnel).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
    let mut statements = parser.parse_statements().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => message,
    })?;
    let [Statement::Query(query)] = &mut statements[..] else { return Err(ONLY_SELECT.to_owned()) };
    let select = match &mut *query.body {
        SetExpr::Select(select) => select,
        SetExpr::SetOperation { op, .. } => return Err(format!("{op} is not supported; {ONLY_SELECT}")),
        _ => return Err(ONLY_SELECT.to_owned()),
    };
    if !select.lateral_views.is_empty() {
        return Err("LATERAL VIEW is not supported: the rows that it makes would share one key".to_owned());
    }
    let (items, from, filter) =
        (take(&mut select.projection), take(&mut select.from), select.selection.take());
    // Whatever else the parser knows is left.
    let rest = query.to_string().replacen("SELECT", "", 1);
    if !rest.trim().is_empty() {
        return Err(format!("{} is not supported: a query sees one row at a time", excerpt(rest.trim())));
    }

    let scope = Scope { tables: table_names(&from)? };
    let items = items.iter().map(|item| self::item(item, &scope)).collect::<Result<_, _>>()?;
    let filter = filter.map(|filter| scope.expression(&filter, 0)).transpose()?;
    if let Some(name) = filter.as_ref().and_then(Expr::volatile) {
        return Err(format!(
            "WHERE cannot use {name}: a row that passed once could fail when it is updated or deleted, and would then \
             stay in the sink. Compare with a constant, which a variable can give"
        ));
    }
    Ok(Query { items, filter })
}

/// What the query calls its table. As in SeaTunnel, any name will do.
fn table_names(from: &[ast::TableWithJoins]) -> Result<Vec<&str>, String> {
    let table = match from {
        [] => return Ok(Vec::new()),
        [only] if only.joins.is_empty() => &only.relation,
        _ => return Err("JOIN is not supported: a query sees one row of one table at a time".to_owned()),
    };
    match table {
        TableFactor::Table { name, alias, .. }
            if table.to_string()
                == alias.as_ref().map_or(name.to_string(), |alias| format!("{name} {alias}"))
                && alias.as_ref().is_none_or(|alias| alias.columns.is_empty()) =>
        {
            let name = name.0.last().and_then(|part| part.as_ident());
            Ok(name
                .into_iter()
                .chain(alias.as_ref().map(|alias| &alias.name))
                .map(|name| &*name.value)
                .collect())
        }
        TableFactor::Derived { .. } => {
            Err("a subquery is not supported. Chain two Sql transforms".to_owned())
        }
        _ => Err(format!("FROM takes only a name, not {}", excerpt(&table.to_string()))),
    }
}

fn item(item: &SelectItem, scope: &Scope<'_>) -> Result<Item, String> {
    let (written, alias) = match item {
        SelectItem::UnnamedExpr(written) => (written, None),
        SelectItem::ExprWithAlias { alias, .. } if alias.value.is_empty() => {
            return Err("an alias is empty".to_owned());
        }
        SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias.value.clone())),
        SelectItem::Wildcard(options)
        | SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(_), options)
            if options.to_string().is_empty() =>
        {
            return Ok(Item::All);
        }
        _ => return Err(format!("{} is not supported", excerpt(&item.to_string()))),
    };
    Ok(match scope.expression(written, 0)? {
        Expr::Column(name) => Item::Column(name, alias),
        computed => Item::Computed(computed, alias.unwrap_or_else(|| written.to_string())),
    })
}
