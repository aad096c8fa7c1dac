package readapi

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/valyala/fasthttp"

	"freshet/internal/fill"
)

const (
	maxBodyBytes = 1 << 20
	// bodyMemoryBytes is for the bodies of all requests in flight, but for those that are small.
	bodyMemoryBytes = 16 << 20
	smallBodyBytes  = 16 << 10
)

// readBody replaces a request's stream with its bytes, once there is memory for them. It returns how much it has borrowed.
func (a *API) readBody(request *fasthttp.RequestCtx) (borrowed int64, err error) {
	stream, length := request.RequestBodyStream(), request.Request.Header.ContentLength()
	if stream == nil {
		return 0, nil
	}
	if length > maxBodyBytes {
		return 0, malformed(fasthttp.ErrBodyTooLarge)
	}
	isChunked := length < 0
	if isChunked {
		length = smallBodyBytes
	}
	body := make([]byte, min(length, smallBodyBytes))
	count, err := io.ReadFull(stream, body)
	body = body[:count]
	switch {
	case err == nil && count == smallBodyBytes:
		if isChunked {
			length = maxBodyBytes
		}
		if err := a.awaitBodyMemory(request, length); err != nil {
			return 0, err
		}
		borrowed = int64(length)
		body, err = readRest(stream, body)
	case isChunked && (err == io.EOF || err == io.ErrUnexpectedEOF): //nolint:errorlint // ReadFull's own, for a short body
		body, err = readRest(stream, body) // which tells a body that has ended from one that was cut off
	}
	if err != nil {
		return borrowed, malformed(err)
	}
	request.Request.SetBodyRaw(body)
	return borrowed, nil
}

func (a *API) awaitBodyMemory(request *fasthttp.RequestCtx, bytes int) error {
	ctx, cancel := context.WithTimeout(context.Background(), fill.MemoryWait)
	defer cancel()
	if a.bodyMemory.Acquire(ctx, int64(bytes)) != nil {
		return fill.ErrNoMemory
	}
	_ = request.Conn().SetReadDeadline(time.Now().Add(readTimeout)) // the wait was not the client's; a closed connection fails the read
	return nil
}

func readRest(stream io.Reader, start []byte) ([]byte, error) {
	rest, err := io.ReadAll(io.LimitReader(stream, int64(maxBodyBytes+1-len(start))))
	if len(start)+len(rest) > maxBodyBytes {
		err = errors.Join(err, fasthttp.ErrBodyTooLarge)
	}
	return append(start, rest...), err
}
