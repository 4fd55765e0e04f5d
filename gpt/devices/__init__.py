"""Device meshes, sharding rules, memory estimates and several hosts."""
