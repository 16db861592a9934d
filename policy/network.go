package policy

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
)

// A network is an address or a CIDR range.
type network struct{ netip.Prefix }

func (n *network) UnmarshalText(text []byte) error {
	prefix, err := netip.ParsePrefix(string(text))
	if addr, notAddr := netip.ParseAddr(string(text)); notAddr == nil {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		return errors.New("this must be an IP address or a range, such as 10.0.0.0/8")
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	n.Prefix = prefix.Masked()
	return nil
}

func covers(networks []network, addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return slices.ContainsFunc(networks, func(n network) bool { return n.Contains(addr) })
}

// A destination is a network or else a host.
type destination struct {
	network network
	host    hostPattern
}

func (d *destination) UnmarshalText(text []byte) error {
	err := d.network.UnmarshalText(text)
	if err == nil || strings.Trim(string(text), "0123456789./") == "" {
		return err
	}
	return d.host.UnmarshalText(text)
}
