"""`gnncal sweep`: a protocol over many graphs and workers, with its rows on disk so that it can be continued."""
