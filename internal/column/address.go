package column

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// printAddress prints the bytes of a UUID, INET4 or INET6 as MariaDB does.
func (c *Column) printAddress(stored string) (string, error) {
	raw := []byte(stored)
	switch {
	case len(raw) != c.width:
		return "", ErrInexact
	case c.Kind == UUID:
		return uuid.UUID(raw).String(), nil
	case len(raw) == 4:
		return netip.AddrFrom4([4]byte(raw)).String(), nil
	}
	// Unlike RFC 5952, MariaDB shortens a single zero group, and prints ::1.2.3.4.
	groups := make([]string, 8)
	gapStart, gapLength, run := 0, 0, 0
	for i := range groups {
		groups[i] = strconv.FormatUint(uint64(binary.BigEndian.Uint16(raw[2*i:])), 16)
		run++
		if groups[i] != "0" {
			run = 0
		}
		if run > gapLength {
			gapStart, gapLength = i+1-run, run
		}
	}
	if gapStart == 0 && (gapLength == 6 || gapLength == 5 && groups[5] == "ffff") {
		groups = append(groups[:6], netip.AddrFrom4([4]byte(raw[12:])).String())
	}
	if gapLength == 0 {
		return strings.Join(groups, ":"), nil
	}
	return strings.Join(groups[:gapStart], ":") + "::" + strings.Join(groups[gapStart+gapLength:], ":"), nil
}

func (c *Column) parseAddress(text string) (Operand, error) {
	if c.Kind == UUID {
		id, err := uuid.Parse(text)
		if err != nil {
			return "", errors.New("is not a UUID")
		}
		return Operand(id[:]), nil
	}
	address, err := netip.ParseAddr(text)
	if err != nil || address.Zone() != "" || address.BitLen() != 8*c.width {
		return "", errors.New("is not an address of the column's family")
	}
	return Operand(address.AsSlice()), nil
}

// uuidOrder arranges a UUID as MariaDB sorts it: versions 1 to 5 by their last group first.
func uuidOrder(id []byte) []byte {
	if id[6] == 0 || id[6] >= 0x60 || id[8]&0x80 == 0 {
		return id
	}
	return slices.Concat(id[10:], id[8:10], id[6:8], id[4:6], id[:4])
}
