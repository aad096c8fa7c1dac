package source

import (
	"context"
	"strings"
	"time"
)

// Origin is the server on which the source's rows are written: the source itself, or a replica's primary.
type Origin struct {
	// Server is its UUID, or MariaDB's id, host and port. A copy of its files can have the same.
	Server string
	// Run names one run of its process, which no copy shares.
	Run   string
	GTIDs string
	// Replicated means that it follows another server, or has done so.
	Replicated bool
	// Answering means that the latest probe is not overdue.
	Answering bool
}

// probeOverdue allows a probe some time beyond its interval.
const probeOverdue = identifyEvery + 500*time.Millisecond

func (s *Source) origin() *probe {
	if primary := s.primaryState.Load(); primary != nil {
		return primary.probe
	}
	if identity := s.Identity(); identity != nil && s.primary == nil {
		return identity.probe
	}
	return nil
}

// OriginRun is Origin's Run, cheaply.
func (s *Source) OriginRun() string {
	if found := s.origin(); found != nil {
		return found.process
	}
	return ""
}

// Origin is what the latest probe found, and is zero before the first.
func (s *Source) Origin() Origin {
	found := s.origin()
	if found == nil {
		return Origin{}
	}
	stops := found.count("com_replica_stop") + found.count("com_stop_slave") + found.count("com_stop_all_slaves")
	return Origin{
		Server: found.run[:max(0, strings.LastIndexByte(found.run, '/'))], Run: found.process, GTIDs: found.gtids,
		// A promotion may remove the channel, but it has to stop it first.
		Replicated: stops > 0 || len(found.channels) > 0 || found.applies() || found.inGroup() || found.hasGalera(),
		Answering:  time.Since(found.at) < probeOverdue,
	}
}

// FindOrigin probes now, for a command.
func (s *Source) FindOrigin(ctx context.Context) error {
	if _, err := s.Identify(ctx); err != nil {
		return err
	}
	return s.examinePrimary(ctx)
}
