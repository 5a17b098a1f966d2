//! Collects a grammar in llguidance's own form: lexemes, and rules over them.

use foldhash::HashMap;
use llguidance::api::GrammarInit;
use llguidance::derivre::{ExprRef, RegexAst};
use llguidance::earley::lexerspec::LexerSpec;
use llguidance::earley::{Grammar, ParamCond, ParamExpr, SymIdx, SymbolProps};

use super::Speller;

/// A symbol on the right of a rule, with the argument that it gets if it is parametric.
pub type Item = (SymIdx, ParamExpr);

pub struct Rules {
    pub speller: Speller,
    grammar: Grammar,
    lexemes: HashMap<ExprRef, SymIdx>,
}

impl Rules {
    pub fn new() -> Self {
        let mut grammar = Grammar::new(None);
        grammar.fresh_symbol_ext("start", SymbolProps { is_start: true, ..SymbolProps::default() });
        Self { speller: Speller::default(), grammar, lexemes: HashMap::default() }
    }

    pub fn start(&self) -> SymIdx {
        self.grammar.start()
    }

    /// A symbol that has no rules yet.
    pub fn symbol(&mut self) -> SymIdx {
        self.grammar.fresh_symbol_ext("", SymbolProps::default())
    }

    /// A symbol with a parameter of 64 bits, on which its rules may depend.
    pub fn parametric_symbol(&mut self) -> SymIdx {
        let symbol = self.symbol();
        self.grammar.make_parametric(symbol).expect("the symbol is new");
        symbol
    }

    pub fn lexeme(&mut self, ast: &RegexAst) -> SymIdx {
        let expression = self.speller.intern(ast);
        *self.lexemes.entry(expression).or_insert_with(|| self.grammar.fresh_symbol_ext("", SymbolProps::default()))
    }

    pub fn add(&mut self, symbol: SymIdx, sequence: &[SymIdx]) {
        self.add_if(symbol, ParamCond::True, sequence, None);
    }

    /// Adds the rule `symbol → sequence last`, which holds while the parameter of `symbol` meets `condition`.
    pub fn add_if(&mut self, symbol: SymIdx, condition: ParamCond, sequence: &[SymIdx], last: Option<Item>) {
        let items = sequence.iter().map(|&symbol| (symbol, ParamExpr::Null)).chain(last).collect();
        self.grammar.add_rule_ext(symbol, condition, items).expect("only parametric symbols have arguments");
    }

    pub fn finish(mut self) -> GrammarInit {
        let mut lexer = LexerSpec::new().expect("it cannot fail");
        lexer.regex_builder = self.speller.builder;
        lexer.setup_lexeme_class(RegexAst::NoMatch).expect("nothing is skipped");
        let mut lexemes = Vec::from_iter(self.lexemes);
        lexemes.sort_by_key(|(_, symbol)| symbol.as_usize());
        for (expression, symbol) in lexemes {
            if expression == ExprRef::EMPTY_STRING {
                self.grammar.add_rule(symbol, Vec::new()).expect("the symbol is not yet a terminal");
                continue;
            }
            let lexeme = lexer.add_greedy_lexeme(String::new(), RegexAst::ExprRef(expression), false, None, usize::MAX);
            let lexeme = lexeme.expect("the expression is the builder's");
            self.grammar.make_terminal(symbol, lexeme, &lexer).expect("a lexeme's symbol has no rules");
        }
        GrammarInit::Internal(self.grammar, lexer)
    }
}
