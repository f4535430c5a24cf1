"""`devtest bundle`. These modules pack an archive; those in `runtime` run it; `manifest` is what they agree on."""
