//! C for an expression.

use std::fmt::Write;

use super::address::{Spread, spread};
use super::{Code, Expr, Field, Kind, Source, bits, computed_type, float, stored_type};
use crate::backend::cuda::work::Argument;
use crate::graph::primitive::{Binary, Unary};
use crate::plan::View;
use crate::tensor::{DType, Scalar};

/// A stage in the making.
struct Stage<'a> {
    code: &'a mut Code,
    columns: usize,
    width: usize,
    /// Each view that has been fetched, with the C for its element `i`.
    fetched: Vec<(View, String)>,
    members: String,
    fetch: String,
}

impl Code {
    /// Defines a stage that computes `expr`, `width` of its `columns` at once. With a `target` and the
    /// columns of that, it can store there too.
    pub fn stage(
        &mut self,
        name: &str,
        expr: &Expr,
        [columns, width]: [usize; 2],
        target: Option<(&View, usize)>,
    ) -> &mut Self {
        let (fetched, members, fetch) = Default::default();
        let mut stage = Stage { code: self, columns, width, fetched, members, fetch };
        let (value, store) =
            (stage.value(expr), target.map(|own| stage.store(own)).unwrap_or_default());
        let (Stage { members, fetch, .. }, ty) = (stage, computed_type(expr.dtype));
        let _ = write!(
            self.stages,
            "struct {name} {{
  typedef {ty} Type;
  static constexpr int WIDTH = {width};
{members}  INLINE void fetch(const Args& a, u32 row, u32 column) {{
{fetch}  }}
  template <class Own> INLINE Pack<Type, WIDTH> value(const Args& a, Own own) {{
    Pack<Type, WIDTH> pack;
    UNROLL for (int i = 0; i < WIDTH; i++) pack[i] = {value};
    return pack;
  }}
  static INLINE void store(const Args& a, u32 row, u32 column, Pack<Type, WIDTH> pack) {{ {store} }}
}};
"
        );
        self
    }

    /// C for a function of `x`, which is of type `dtype`.
    pub fn unary(op: Unary, x: &str, dtype: DType) -> String {
        let (name, own): (&str, _) = (op.into(), computed_type(dtype));
        let attributes = match op {
            Unary::Floor | Unary::Ceil | Unary::Round if dtype.is_integer() => return x.into(),
            Unary::Abs | Unary::Neg | Unary::Sign | Unary::Not | Unary::IsNan => {
                return format!("{name}({x})");
            }
            Unary::Clamp { low, high } if dtype.is_integer() => {
                let ((least, most), low, high) = (dtype.limits(), low as i128, high as i128);
                let number = |bound: i128| format!("{own}({}ull)", bound as u64);
                // A bound that every element passes wraps into the type.
                return match (low.max(least.int()), high.min(most.int())) {
                    (floor, ceiling) if floor > ceiling => number(floor.min(high)),
                    (floor, ceiling) => {
                        format!("Clamp({x}, {}, {})", number(floor), number(ceiling))
                    }
                };
            }
            _ if dtype.is_integer() => {
                let wide = Self::unary(op, &format!("f64({x})"), DType::F64);
                return format!("convert<{own}>({wide})");
            }
            Unary::HardSigmoid { alpha, beta } => vec![alpha, beta],
            Unary::LeakyRelu { alpha } | Unary::Elu { alpha } => vec![alpha],
            Unary::Clamp { low, high } => vec![low, high],
            Unary::Snap { step, low, high } => vec![step, low, high],
            _ => Vec::new(),
        };
        let attributes: String =
            attributes.into_iter().map(|number| format!(", {own}({})", float(number))).collect();
        format!("{name}({x}{attributes})")
    }

    /// C for a function of two operands, each with its type, in the node `source`.
    pub fn binary(
        &mut self,
        op: Binary,
        [(x, left), (y, right)]: [(&str, DType); 2],
        source: &Source,
    ) -> String {
        let name: &str = op.into();
        match op {
            Binary::Div | Binary::Rem | Binary::Mod | Binary::Pow
                if left.is_integer() && right.is_integer() =>
            {
                format!("{name}({x}, {y}, {})", self.faults(source))
            }
            Binary::Pow if left != right => {
                format!("convert<{}>(Pow(f64({x}), f64({y})))", computed_type(left))
            }
            _ => format!("{name}({x}, {y})"),
        }
    }
}

impl Stage<'_> {
    fn offset(&mut self, view: &View, spread: Spread) -> String {
        let column = if spread == Spread::Scattered { "(column + i)" } else { "column" };
        self.code.offset(view, self.columns, ["row", column])
    }

    /// Adds a member of type `ty`, and gives the C for its element `i`. `at(offset)` is the C for one
    /// of a view's elements.
    fn member(
        &mut self,
        view: &View,
        spread: Spread,
        ty: &str,
        at: impl FnOnce(&str) -> String,
    ) -> String {
        let (name, element) =
            (format!("m{}", self.members.lines().count()), at(&self.offset(view, spread)));
        let (width, index) = if spread == Spread::Repeated { ("1", "0") } else { ("WIDTH", "i") };
        let _ = writeln!(self.members, "  Pack<{ty}, {width}> {name};");
        let _ = match spread {
            Spread::Aligned => {
                writeln!(self.fetch, "    {name} = *(const Pack<{ty}, WIDTH>*)&{element};")
            }
            _ => writeln!(
                self.fetch,
                "    UNROLL for (int i = 0; i < {width}; i++) {name}[i] = {element};"
            ),
        };
        format!("{name}[{index}]")
    }

    fn load(&mut self, view: &View, start: Field) -> String {
        let ty = stored_type(view.dtype);
        let start = self.code.field(&format!("const {ty}*"), start);
        self.member(view, spread(view, self.width), &ty, |offset| format!("{start}[{offset}]"))
    }

    fn number(&mut self, number: Scalar, dtype: DType) -> String {
        self.code.field(&computed_type(dtype), Argument::Word(bits(number, dtype)))
    }

    /// C for element `i` of an expression.
    fn value(&mut self, Expr { kind, dtype, operands, source }: &Expr) -> String {
        let x: Vec<_> = operands.iter().map(|operand| self.value(operand)).collect();
        let ty = computed_type(*dtype);
        match &**kind {
            Kind::Own { .. } => format!("{ty}(own[i])"),
            Kind::Number(number) => self.number(*number, *dtype),
            Kind::Load(view) => {
                let known =
                    self.fetched.iter().find(|(own, _)| own == view).map(|(_, name)| name.clone());
                let name = known.unwrap_or_else(|| self.load(view, Field::read(view)));
                self.fetched.push((view.clone(), name.clone()));
                format!("convert<{ty}>({name})")
            }
            Kind::LoadFrom(view, memory) => {
                let start = Argument::Constant(memory.clone(), view.offset * view.dtype.size());
                format!("convert<{ty}>({})", self.load(view, start.into()))
            }
            Kind::Position(view) => {
                let first = self.number(view.offset.into(), DType::I32);
                self.member(view, Spread::Scattered, "int", |offset| format!("{first} + {offset}"))
            }
            &Kind::Advance { size, stride } => {
                let is_open = self.code.is_open;
                let [size, stride] =
                    [size as isize, stride].map(|own| self.code.integer(own, is_open));
                format!(
                    "Advance({}, {}, {size}, int({stride}), {})",
                    x[0],
                    x[1],
                    self.code.faults(source)
                )
            }
            Kind::LoadAt(view) => {
                let start = Field::Read(view.clone(), 0);
                let start = self.code.field(&format!("const {}*", stored_type(view.dtype)), start);
                format!("LoadAt<{ty}>({start}, {})", x[0])
            }
            Kind::Unary(op) => Code::unary(*op, &x[0], operands[0].dtype),
            Kind::Binary(op) => {
                self.code.binary(*op, [0, 1].map(|at| (&*x[at], operands[at].dtype)), source)
            }
            Kind::Select => format!("Select({})", x.join(", ")),
            Kind::Cast if matches!(dtype, DType::F16 | DType::BF16) => {
                format!("convert<{ty}>(convert<{}>({}))", stored_type(*dtype), x[0])
            }
            Kind::Cast => format!("convert<{ty}>({})", x[0]),
        }
    }

    fn store(&mut self, (view, columns): (&View, usize)) -> String {
        self.columns = columns;
        let (ty, spread) = (stored_type(view.dtype), spread(view, self.width));
        let start = self.code.field(&format!("{ty}*"), Field::written(view));
        match (spread, self.offset(view, spread)) {
            (Spread::Aligned, offset) => format!("store_pack({start} + {offset}, pack);"),
            (_, offset) => format!(
                "UNROLL for (int i = 0; i < WIDTH; i++) {start}[{offset}] = convert<{ty}>(pack[i]);"
            ),
        }
    }
}
