package service

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/cenkalti/backoff/v4"

	"freshet/flashsale"
	"freshet/ingest"
	"freshet/internal/check"
	"freshet/internal/framelog"
	"freshet/internal/health"
	"freshet/internal/owner"
	"freshet/internal/redisconn"
	"freshet/internal/source"
)

// Check examines every server and view, and changes nothing.
func (s *Service) Check(ctx context.Context) []check.Finding {
	findings, err := check.MySQL(ctx, s.Source, s.Catalog, true)
	if err != nil {
		findings = append(findings, check.Failure(source.Part, err))
	}
	if err := s.Store.Ping(ctx); err != nil {
		findings = append(findings, check.Failure(redisconn.Part, err))
	}
	if s.Kafka != nil {
		if err := s.Kafka.Ping(ctx); err != nil {
			findings = append(findings, check.Failure(framelog.Part, err))
		}
	}
	if err := s.Owner.Verify(ctx); err != nil {
		findings = append(findings, check.Failure(owner.Part, err))
	}
	if s.Config.Sales != nil {
		if err := flashsale.Check(ctx, s.Config); err != nil {
			findings = append(findings, check.Failure("sales", err))
		}
	}
	return findings
}

// preflight waits for MySQL, since nothing can be done without its schema. The roles wait for the others.
func (s *Service) preflight(ctx context.Context, roles []string, needsMySQL bool) error {
	if err := s.Store.Ping(ctx); err != nil && !health.AsProblem(err).Passing {
		return err
	}
	if needsMySQL {
		if err := s.awaitMySQL(ctx, slices.Contains(roles, ingest.Part)); err != nil {
			return err
		}
	}
	if err := s.Owner.Await(ctx); err != nil {
		return err
	}
	if s.Kafka != nil {
		if err := s.Kafka.CreateTopics(ctx); err != nil && !health.AsProblem(err).Passing {
			return err
		}
	}
	return nil
}

func (s *Service) awaitMySQL(ctx context.Context, streams bool) error {
	var findings []check.Finding
	err := s.board.Retry(ctx, source.Part, func() (err error) {
		findings, err = check.MySQL(ctx, s.Source, s.Catalog, streams)
		if err != nil && !health.AsProblem(err).Passing {
			return backoff.Permanent(err)
		}
		return err
	})
	for _, finding := range findings {
		if finding.Fatal {
			err = errors.Join(err, finding)
		}
	}
	if err != nil {
		return err
	}
	for _, finding := range findings {
		if s.Catalog.Current().Broken[strings.TrimPrefix(finding.Subject, "view ")] == nil { // the catalog reports those itself
			s.log.Warn(finding.Cause, "fix", finding.Fix, "part", finding.Subject)
		}
	}
	return nil
}
