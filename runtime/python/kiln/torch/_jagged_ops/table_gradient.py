"""Three ways to sum an embedding table's gradient. Each adds in fp32, and none waits."""

from typing import NamedTuple

import torch
from torch import Tensor

from kiln.torch._jagged_ops.evaluate import evaluate
from kiln.torch._jagged_ops.operands import Operand
from kiln.torch._jagged_ops.parts import Parts


class Contributions(NamedTuple):
    """What each of N ids adds to a table."""

    rows: Tensor  # [N, 1]: where it adds, or the number of rows if it adds nothing.
    term: str  # Which formula of the next two it adds: plain, weighted, by_frequency or max.
    columns: dict[str, Tensor]  # Each is [N, 1].
    tables: dict[str, Tensor]
    shape: list[int]
    dtype: torch.dtype

    def dense(self) -> Tensor:
        # Atomics add in no fixed order, and a 16-bit table would need an fp32 copy for them.
        if self.dtype != torch.float32 or torch.are_deterministic_algorithms_enabled():
            return self._sorted()
        text = f"@table_gradient.scattered_{self.term}"
        return evaluate(text, self._operands(), self.shape, self.dtype, scatters=True)

    def sparse(self, spare_row: int) -> Tensor:
        """Uncoalesced, as PyTorch's is."""
        rows, (count, width) = self.rows.view(1, -1), self.shape
        text = f"@table_gradient.sparse_{self.term}"
        values = evaluate(text, self._operands(), [rows.numel(), width], self.dtype)
        if rows.numel():
            # An unused id adds zeros to a row that is in use, so that no optimiser steps another.
            # If none is, it takes the spare one.
            lowest = rows.min()
            rows = torch.where(rows < count, rows, torch.where(lowest < count, lowest, spare_row))
        return torch.sparse_coo_tensor(rows, values, self.shape, check_invariants=False)

    def _sorted(self) -> Tensor:
        """Sorting the ids makes each row of the table a segment, which is summed in order."""
        rows, order = self.rows.view(-1).sort(stable=True)
        offsets = torch.searchsorted(rows, torch.arange(self.shape[0] + 1, device=rows.device))
        columns = {name: Parts(column[order], offsets) for name, column in self.columns.items()}
        operands: dict[str, Operand] = {**columns, **self.tables}
        text = f"@table_gradient.sorted_{self.term}"
        return evaluate(text, operands, self.shape, self.dtype, dims=[1])

    def _operands(self) -> dict[str, Operand]:
        return {**self.columns, **self.tables, "row": self.rows, "end": self.shape[0]}
