package readapi

import (
	"bufio"
	"bytes"
	"io"
	"strconv"
	"sync"

	"github.com/valyala/fasthttp"

	"freshet/internal/column"
	"freshet/internal/view"
)

// Each outcome's name in metrics, and its Cache-Status (RFC 9211).
var outcomes = [...]struct{ name, status string }{
	filtered:   {"bloom", "freshet; hit; detail=bloom"},
	remembered: {"hit", "freshet; hit"},
	hit:        {"hit", "freshet; hit"},
	graced:     {"stale_if_error", "freshet; hit; detail=stale"},
	missed:     {"miss", "freshet; fwd=miss"},
	stale:      {"stale", "freshet; fwd=stale"},
	short:      {"partial", "freshet; fwd=partial"},
	behind:     {"behind", "freshet; fwd=request"},
	bypassed:   {"bypass", "freshet; fwd=bypass"},
	failed:     {"error", ""},
}

const (
	// A connection keeps its own buffer while it is idle, so replies with more rows than this borrow one.
	largestKeptBytes = 8 << 10
	// Replies with more rows than this are sent as they are encoded, so that they need no copy.
	largestBufferedBytes = 256 << 10
	streamBufferBytes    = 32 << 10
)

// reply is one page or, if it has keys, a page for each.
type reply struct {
	answer
	keys  []view.Key
	pages []answer
}

// textWriter is a bytes.Buffer or a bufio.Writer. Only the second can fail, and its Flush then says so.
type textWriter interface {
	io.Writer
	io.StringWriter
	AvailableBuffer() []byte
}

// send releases the room once the rows are no longer needed.
func (r *reply) send(request *fasthttp.RequestCtx, held *room) {
	request.SetContentType("application/json")
	request.Response.Header.Set("Cache-Status", outcomes[r.outcome].status)
	if r.outcome == graced {
		request.Response.Header.Set(fasthttp.HeaderAge, strconv.Itoa(int(r.age.Seconds())))
	}
	switch size := max(held.used, r.Size()); {
	case size > largestBufferedBytes:
		r.stream(request, held)
	case size > largestKeptBytes:
		held.shrink()
		body := &borrowedBody{Buffer: bodyBuffers.Get().(*bytes.Buffer), held: held}
		r.encode(body.Buffer)
		request.SetBodyStream(body, body.Len())
	default:
		body := bytes.NewBuffer(request.Response.SwapBody(nil)[:0])
		r.encode(body)
		request.Response.SwapBody(body.Bytes())
		held.release()
	}
}

var bodyBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// borrowedBody counts against the memory for reads until the server closes it, which it does however the reply ends.
type borrowedBody struct {
	*bytes.Buffer
	held *room
}

func (b *borrowedBody) Close() error {
	b.Reset()
	bodyBuffers.Put(b.Buffer)
	b.held.release()
	return nil
}

func (r reply) stream(request *fasthttp.RequestCtx, held *room) {
	held.shrink()
	var length byteCounter
	out := bufio.NewWriterSize(&length, streamBufferBytes)
	r.encode(out)
	_ = out.Flush() // counting cannot fail

	reader, writer := io.Pipe()
	request.SetBodyStream(reader, int(length)) // the server closes the reader, however the reply ends
	go func() {
		defer held.release()
		out.Reset(writer)
		r.encode(out)
		writer.CloseWithError(out.Flush())
	}()
}

type byteCounter int

func (c *byteCounter) Write(text []byte) (int, error) {
	*c += byteCounter(len(text))
	return len(text), nil
}

//nolint:errcheck // see textWriter
func (r *reply) encode(out textWriter) {
	if r.keys == nil {
		encodeRows(out, r.Rows)
	} else {
		out.WriteString(`{"results":{`)
		for i, key := range r.keys {
			if i > 0 {
				out.WriteString(",")
			}
			out.Write(column.AppendString(out.AvailableBuffer(), key.Text))
			out.WriteString(":")
			encodeRows(out, r.pages[i].Rows)
			out.WriteString("}")
		}
		out.WriteString("}")
	}
	out.WriteString(`,"token":"`)
	out.Write(r.token.Append(out.AvailableBuffer()))
	out.WriteString("\"}\n")
}

// encodeRows splices in the stored JSON, and leaves the object open.
//
//nolint:errcheck // see textWriter
func encodeRows(out textWriter, rows view.Rows) {
	out.WriteString(`{"rows":[`)
	for i, row := range rows.Rows {
		if i > 0 {
			out.WriteString(",")
		}
		out.WriteString(row.JSON())
	}
	if rows.Complete {
		out.WriteString(`],"next":null`)
		return
	}
	out.WriteString(`],"next":"`)
	out.Write(rows.Rows[len(rows.Rows)-1].AppendCursor(out.AvailableBuffer()))
	out.WriteString(`"`)
}
