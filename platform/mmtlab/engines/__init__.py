"""Where work runs: in this process or on Ray. Engines are handed callables and know no stage."""
