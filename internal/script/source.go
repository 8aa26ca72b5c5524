package script

// Source returns the Lua, and the digest by which EVALSHA names it, for a stand-in of Redis.
func Source() (lua, sha1 string) { return source, digest }
