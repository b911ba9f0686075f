"""Random histories of one table, applied both to linn and to a model in memory.

`model` is the table without files, `steps` draws statements with what each does to the model,
`replay` runs them and compares every snapshot, and `kills` does so while killing the server.
"""
