package readapi

import (
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valyala/fasthttp"

	"freshet/internal/config"
	"freshet/internal/listener"
	"freshet/internal/position"
	"freshet/internal/reader"
)

var (
	parameterNames = []string{"limit", "after", "where", "token", "consistency", "by", "value"}
	staleIfError   = regexp.MustCompile(`(?i)(?:^|[\s,])stale-if-error="?(\d+)`)
)

// parseQuery adds a URL's parameters to a request, whose Lookup must be set already if it is one.
func parseQuery(request *reader.Request, query string) error {
	seen := make([]string, 0, 8)
	for pair := range strings.SplitSeq(query, "&") {
		if pair == "" {
			continue
		}
		name, escaped, _ := strings.Cut(pair, "=")
		value, err := url.QueryUnescape(escaped)
		if err != nil {
			return listener.BadRequest("a parameter has a % that is not followed by two hex digits")
		}
		if name != "where" {
			if slices.Contains(seen, name) {
				return listener.BadRequest(name + " is given twice")
			}
			seen = append(seen, name)
		}
		err = setParameter(request, name, value)
		if err != nil {
			return err
		}
	}
	isLookup := request.Lookup != nil
	if slices.Contains(seen, "by") != isLookup || slices.Contains(seen, "value") != isLookup {
		return listener.BadRequest("ask for /v1/views/{view}/{key}, or for /v1/views/{view}?by=LOOKUP&value=VALUE")
	}
	return nil
}

func setParameter(request *reader.Request, name, value string) error {
	switch name {
	case "limit":
		limit, err := strconv.Atoi(value)
		if err != nil || limit == 0 {
			limit = -1 // the reader refuses that, and knows the view's range
		}
		request.Limit = limit
	case "after":
		request.After = new(value)
	case "where":
		request.Where = append(request.Where, value)
	case "token":
		token, err := position.ParseToken(value)
		if err != nil {
			return listener.BadRequest(err.Error())
		}
		request.Token = token
	case "consistency":
		if value != "strong" {
			return listener.BadRequest("consistency can only be strong")
		}
		request.Strong = true
	case "by":
		if request.Lookup != nil {
			request.Lookup.By = value
		}
	case "value":
		if request.Lookup != nil {
			request.Lookup.Value = value
		}
	default:
		return listener.BadRequest("unknown parameter; " + config.Suggest(name, parameterNames))
	}
	return nil
}

// parseStaleIfError reads that directive of RFC 5861, and gives zero without it.
func parseStaleIfError(header *fasthttp.RequestHeader) time.Duration {
	directives := header.Peek(fasthttp.HeaderCacheControl)
	if len(directives) == 0 {
		return 0
	}
	found := staleIfError.FindSubmatch(directives)
	if found == nil {
		return 0
	}
	seconds, _ := strconv.ParseUint(string(found[1]), 10, 31) // a larger number gives the largest
	return time.Duration(seconds) * time.Second
}
