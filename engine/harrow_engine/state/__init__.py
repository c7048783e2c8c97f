"""The things that a farm is made of. `scheduler` reads them and `farm` changes them."""
