"""Compares linn with DuckDB on random tables, queries and plans.

`tables` draws data and layouts, `expressions` and `queries` draw SQL that has one right answer,
`trial` runs it on both engines, and `shrink` cuts a failure down to a short script.
"""
