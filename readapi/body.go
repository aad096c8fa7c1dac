package readapi

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/valyala/fasthttp"

	"freshet/internal/fill"
	"freshet/internal/quota"
)

const (
	maxBodyBytes = 1 << 20
	// bodyMemoryBytes is for the bodies of all requests in flight, but for those that are small.
	bodyMemoryBytes = 16 << 20
	smallBodyBytes  = 16 << 10
)

// bodyLoan is the memory for one request's body. Each view is a class, so that requests that wait for one leave room for the others.
type bodyLoan struct {
	pool  *quota.Pool
	class string
	bytes int
}

func (l *bodyLoan) await(bytes int) error {
	ctx, cancel := context.WithTimeout(context.Background(), fill.MemoryWait)
	defer cancel()
	if l.pool.Acquire(ctx, l.class, bytes) != nil {
		return fill.ErrNoMemory
	}
	l.bytes = bytes
	return nil
}

// keep returns all but so many bytes.
func (l *bodyLoan) keep(bytes int) {
	if l.bytes > bytes {
		l.pool.Release(l.class, l.bytes-bytes)
		l.bytes = bytes
	}
}

// readBody replaces a request's stream with its bytes, once there is memory for them.
func readBody(request *fasthttp.RequestCtx, loan *bodyLoan) error {
	stream, length := request.RequestBodyStream(), request.Request.Header.ContentLength()
	if stream == nil {
		return nil
	}
	if length > maxBodyBytes {
		return malformed(fasthttp.ErrBodyTooLarge)
	}
	isChunked := length < 0
	if isChunked {
		length = maxBodyBytes
	}
	body := make([]byte, min(length, smallBodyBytes))
	count, err := io.ReadFull(stream, body)
	body = body[:count]
	switch {
	case err == nil && count == smallBodyBytes:
		if err := loan.await(length); err != nil {
			return err
		}
		_ = request.Conn().SetReadDeadline(time.Now().Add(readTimeout)) // the wait was not the client's; a closed connection fails the read
		body, err = readRest(stream, body)
		loan.keep(len(body))
	case isChunked && (err == io.EOF || err == io.ErrUnexpectedEOF): //nolint:errorlint // ReadFull's own, for a short body
		body, err = readRest(stream, body) // which tells a body that has ended from one that was cut off
	}
	if err != nil {
		return malformed(err)
	}
	request.Request.SetBodyRaw(body)
	return nil
}

func readRest(stream io.Reader, start []byte) ([]byte, error) {
	rest, err := io.ReadAll(io.LimitReader(stream, int64(maxBodyBytes+1-len(start))))
	if len(start)+len(rest) > maxBodyBytes {
		err = errors.Join(err, fasthttp.ErrBodyTooLarge)
	}
	return append(start, rest...), err
}
