"""One task's measurements, as a table for the terminal."""

from fairseq_caps.bench.spec import Measurement
from fairseq_caps.display.tables import Table, terminal


def format_table(table: list[Measurement]) -> str:
    """The first row is stock's."""
    rows = [_cells(row, table[0]) for row in table]
    return terminal(Table(table[0].task, list(rows[0]), [list(row.values()) for row in rows]))


def _cells(row: Measurement, stock: Measurement) -> dict[str, str]:
    cells = {
        "system": row.system,
        "ms a batch": f"{row.mean_seconds * 1e3:,.{1 if stock.mean_seconds > 0.01 else 3}f}",
        "speed vs stock": "1" if row is stock else f"{row.speed:.3f} +- {row.speed_error:.3f}",
        "warm-up s": f"{row.warmup_seconds:.1f}",
    }
    if row.kept_bytes is not None:  # of one block, whose rounds are all alike
        cells["projections, at best"] = f"{min(row.seconds) / min(stock.seconds):.2f}"
        cells["kept MB"] = f"{row.kept_bytes / 1e6:,.1f}"
    if row.peak_bytes is not None:
        cells["peak MB"] = f"{row.peak_bytes / 1e6:,.0f}"
    if row.block_share is not None:
        cells["time in blocks"] = f"{row.block_share:.1%}"
    return cells
