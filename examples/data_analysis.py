"""Analyse a table in a Jupyter kernel, and save the chart that it draws as sales.png."""

from pathlib import Path

from sandfarm import Client

SALES = """month,city,units
Jan,Oslo,31
Jan,Lima,12
Feb,Oslo,27
Feb,Lima,25
"""

with Client().create("code-interpreter") as sandbox:
    sandbox.files.write("sales.csv", SALES)
    sandbox.run_code("import pandas as pd; sales = pd.read_csv('sales.csv')")

    (table,) = sandbox.run_code("totals = sales.groupby('city', as_index=False).units.sum(); totals").displays
    print(table.text)
    print(table.data)

    (figure,) = sandbox.run_code("totals.plot.bar(x='city', title='Units sold');").displays
    Path("sales.png").write_bytes(figure.png)
    print(f"saved a {figure.chart['type']} chart as sales.png")
