"""Device meshes, sharding rules, memory estimates and multi-host runs."""
