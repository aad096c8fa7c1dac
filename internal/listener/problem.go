package listener

import (
	"cmp"

	"encoding/json/jsontext"
	"encoding/json/v2"

	"github.com/valyala/fasthttp"
)

// Problem is an RFC 9457 document. Its type and title may be left out.
type Problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`

	body []byte
}

func (p *Problem) Error() string { return p.Detail }

// BadRequest is the problem of a 400.
func BadRequest(detail string) error {
	return &Problem{Status: fasthttp.StatusBadRequest, Detail: detail}
}

// Prepared encodes a problem ahead, for one that is sent often.
func (p Problem) Prepared() *Problem {
	p.Type, p.Title = cmp.Or(p.Type, "about:blank"), cmp.Or(p.Title, fasthttp.StatusMessage(p.Status))
	p.body, _ = json.Marshal(&p, jsontext.AllowInvalidUTF8(true))
	p.body = append(p.body, '\n')
	return &p
}

// Write makes the problem the reply.
func (p *Problem) Write(request *fasthttp.RequestCtx) {
	if p.body == nil {
		p = p.Prepared()
	}
	request.SetContentType("application/problem+json")
	request.SetBody(p.body)
	request.SetStatusCode(p.Status)
	if p.Status == fasthttp.StatusServiceUnavailable {
		request.Response.Header.Set(fasthttp.HeaderRetryAfter, "1")
	}
}
