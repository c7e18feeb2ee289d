"""Markdown tables, and a chart in text."""

from collections.abc import Mapping, Sequence


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return str(value)

    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(cell, row))} |", flush=True)


def chart(values: Mapping[str, float]) -> None:
    width, most = max(map(len, values)), max(values.values())
    print("\n```")
    for name, value in values.items():
        print(f"{name:<{width}} {'█' * round(48 * value / most)} {value:,.0f}")
    print("```", flush=True)
