package service

import (
	"net/http"

	"github.com/valyala/fasthttp"

	"freshet/internal/listener"
)

type salesHandler = func(request *fasthttp.RequestCtx, path string) error

// whileOwned tells buyers why, where the store would only refuse. Reads need no such thing, since MySQL answers them.
func (s *Service) whileOwned(serve salesHandler) salesHandler {
	return func(request *fasthttp.RequestCtx, path string) error {
		if s.Owner.Refusal() != nil {
			return &listener.Problem{
				Status: http.StatusServiceUnavailable,
				Detail: "this deployment's name belongs to another database; `freshet check` gives the fix",
			}
		}
		return serve(request, path)
	}
}
