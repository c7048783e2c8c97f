"""HTTP: the native API, the Tractor facade, the dashboard and the blade socket."""
