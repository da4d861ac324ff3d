"""Models behind HTTP: transport, profiles and server quirks. The protocols are in `wire`."""
