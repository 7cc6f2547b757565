package reqbody

const chunkSize = 64 << 10

// chunks holds bytes in pieces of chunkSize. One slice that grows by append would allocate about five
// times what it holds.
type chunks struct {
	full [][]byte
	last []byte
	size int64
}

func (c *chunks) add(p []byte) {
	c.size += int64(len(p))
	for len(p) > 0 {
		if len(c.last) == chunkSize {
			c.full, c.last = append(c.full, c.last), make([]byte, 0, chunkSize)
		}
		n := min(len(p), chunkSize-len(c.last))
		c.last, p = append(c.last, p[:n]...), p[n:]
	}
}

// copyAt copies from offset, which is less than size, to the end of its chunk at most.
func (c *chunks) copyAt(into []byte, offset int64) int {
	chunk := c.last
	if i := int(offset / chunkSize); i < len(c.full) {
		chunk = c.full[i]
	}
	return copy(into, chunk[offset%chunkSize:])
}
