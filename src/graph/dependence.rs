//! Which elements and shapes follow from the shapes of the inputs, and which need their data.

use super::{Dim, Graph, Node, Op, Sizing, Value};

/// What of a value cannot be known from the shapes of the inputs.
#[derive(Clone, Copy, Default)]
struct Dependence {
    shape: bool,
    elements: bool,
}

impl Graph {
    /// For each output, whether its shape may depend on the elements of an input.
    pub fn outputs_sized_by_data(&self) -> Vec<bool> {
        let mut table = vec![Dependence::default(); self.value_count()];
        self.inputs.iter().for_each(|port| table[port.value.index()].elements = true);
        for node in self.nodes() {
            let through_node = dependence(self, node, |value| table[value.index()]);
            for &value in &node.outputs {
                let open = |dim: &Dim| {
                    let mut origins = dim.symbols().map(|symbol| self.origin(symbol).0);
                    origins.any(|origin| origin == value || table[origin.index()].shape)
                };
                let open = !self[value].ranked || self[value].dims.iter().any(open);
                table[value.index()] =
                    Dependence { shape: through_node.shape && open, ..through_node };
            }
        }
        self.outputs.iter().map(|port| table[port.value.index()].shape).collect()
    }
}

fn dependence(graph: &Graph, node: &Node, of: impl Fn(Value) -> Dependence) -> Dependence {
    let operands = || node.inputs.iter().map(|&value| of(value));
    let own = match (&node.op, node.op.sizing()) {
        (Op::Deferred(deferred), _) => {
            let lacks_rank = node.inputs.iter().any(|&value| !graph[value].ranked);
            let any = deferred.recipe.may_size_by_data(lacks_rank);
            operands()
                .zip(&deferred.by_value)
                .any(|(operand, &by_value)| (any || by_value) && operand.elements)
        }
        (_, Sizing::Shapes) => false,
        (_, Sizing::Operands(sizes)) => sizes.iter().any(|&at| of(node.inputs[at]).elements),
        (_, Sizing::Data) => true,
    };
    let shape = own || operands().any(|operand| operand.shape);
    let read = node.op.reads_elements() && operands().any(|operand| operand.elements);
    Dependence { shape, elements: shape || read || !node.op.is_pure() }
}
