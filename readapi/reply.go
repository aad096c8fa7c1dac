package readapi

import (
	"bufio"
	"bytes"
	"io"
	"strconv"
	"sync"

	"github.com/valyala/fasthttp"

	"freshet/internal/column"
	"freshet/internal/reader"
	"freshet/internal/view"
)

const (
	// A connection keeps its own buffer while it is idle, so replies with more rows than this borrow one.
	largestKeptBytes = 8 << 10
	// Replies with more rows than this are sent as they are encoded, so that they need no copy.
	largestBufferedBytes = 256 << 10
	streamBufferBytes    = 32 << 10
)

// textWriter is a bytes.Buffer or a bufio.Writer. Only the second can fail, and its Flush then says so.
type textWriter interface {
	io.Writer
	io.StringWriter
	AvailableBuffer() []byte
}

// send releases the result once its rows are no longer needed.
func send(request *fasthttp.RequestCtx, result *reader.Result) {
	request.SetContentType("application/json")
	request.Response.Header.Set("Cache-Status", result.Outcome.CacheStatus())
	if result.Outcome == reader.StaleIfError {
		request.Response.Header.Set(fasthttp.HeaderAge, strconv.Itoa(int(result.Age.Seconds())))
	}
	size := result.Bytes()
	switch {
	case size > largestBufferedBytes:
		stream(request, *result)
	case size > largestKeptBytes:
		body := &borrowedBody{Buffer: bodyBuffers.Get().(*bytes.Buffer), result: *result}
		encode(body.Buffer, result)
		request.SetBodyStream(body, body.Len())
	default:
		body := bytes.NewBuffer(request.Response.SwapBody(nil)[:0])
		encode(body, result)
		request.Response.SwapBody(body.Bytes())
		result.Release()
	}
}

var bodyBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// borrowedBody counts against the memory for reads until the server closes it, which it does however the reply ends.
type borrowedBody struct {
	*bytes.Buffer
	result reader.Result
}

func (b *borrowedBody) Close() error {
	b.Reset()
	bodyBuffers.Put(b.Buffer)
	b.result.Release()
	return nil
}

func stream(request *fasthttp.RequestCtx, result reader.Result) {
	var length byteCounter
	out := bufio.NewWriterSize(&length, streamBufferBytes)
	encode(out, &result)
	_ = out.Flush() // counting cannot fail

	body, writer := io.Pipe()
	request.SetBodyStream(body, int(length)) // the server closes the body, however the reply ends
	go func() {
		defer result.Release()
		out.Reset(writer)
		encode(out, &result)
		writer.CloseWithError(out.Flush())
	}()
}

type byteCounter int

func (c *byteCounter) Write(text []byte) (int, error) {
	*c += byteCounter(len(text))
	return len(text), nil
}

//nolint:errcheck // see textWriter
func encode(out textWriter, result *reader.Result) {
	if result.Keys == nil {
		encodeRows(out, result.Page)
	} else {
		out.WriteString(`{"results":{`)
		for i, key := range result.Keys {
			if i > 0 {
				out.WriteString(",")
			}
			out.Write(column.AppendString(out.AvailableBuffer(), key.Text))
			out.WriteString(":")
			encodeRows(out, result.Answers[i].Page)
			out.WriteString("}")
		}
		out.WriteString("}")
	}
	out.WriteString(`,"token":"`)
	out.Write(result.Token.Append(out.AvailableBuffer()))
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
