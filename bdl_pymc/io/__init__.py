"""Reading and writing nets, tables of cases, worklists and traces."""
