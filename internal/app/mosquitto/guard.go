package mosquitto

import (
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// A guard is who may use a listener, and for what. Mosquitto may have one for
// each listener, and Holdfast has one for all.
type guard struct {
	passwordFile, aclFile string
	anonymous             bool
}

func (im *importer) guardOf(listener *section) guard {
	s := im.global
	if im.perListener() {
		s = listener
	}
	anonymous := s.get("allow_anonymous")
	return guard{
		passwordFile: s.get("password_file").value,
		aclFile:      s.get("acl_file").value,
		anonymous:    anonymous.isTrue() || !anonymous.given() && im.localOnly(),
	}
}

// certified reports whether certificates name the clients, so that none is
// anonymous or asked for a password.
func (p *port) certified() bool { return p.Identity() != config.IdentityNone }

// fits reports whether the listener decides under g as it does under its own guard.
func (p *port) fits(g guard) bool {
	return p.guard == g || p.certified() && p.guard.aclFile == g.aclFile
}

// carryGuard chooses the guard that keeps the most listeners at which clients prove
// who they are, and then the most in all. It returns the listeners that fit it.
func (im *importer) carryGuard(ports []*port) []*port {
	if len(ports) == 0 {
		return nil
	}
	merit := func(g guard) (n int) {
		for _, p := range ports {
			if !p.fits(g) {
				continue
			}
			if n++; p.RequireClientCert || g.passwordFile != "" && !g.anonymous {
				n += len(ports)
			}
		}
		return n
	}
	model, best := ports[0], 0
	for _, p := range ports {
		if n := merit(p.guard); n > best {
			model, best = p, n
		}
	}
	g, auth := model.guard, &im.settings.Auth
	auth.PasswordFile, auth.ACLFile = g.passwordFile, g.aclFile
	if g.anonymous || g.passwordFile == "" {
		auth.AllowAnonymous = &g.anonymous
	}
	ports = slices.DeleteFunc(ports, func(p *port) bool {
		why := fmt.Sprintf("its password_file, acl_file or allow_anonymous differs from that of %v, and Holdfast has one of each; make them the same", model)
		return !p.fits(g) && im.leaveOut(p.String(), []obstacle{{p.head, why}})
	})
	im.remarkOnGuard(g, ports)
	return ports
}

func (im *importer) remarkOnGuard(g guard, ports []*port) {
	switch {
	case g.passwordFile != "", !slices.ContainsFunc(ports, func(p *port) bool { return !p.certified() }):
	case !g.anonymous:
		im.remarks = append(im.remarks, "With no password_file and no allow_anonymous true, only a certificate's name admits a client, as in Mosquitto 2.")
	case g.aclFile != "" && slices.ContainsFunc(ports, (*port).certified):
		im.remarks = append(im.remarks, "Certificates name some users, so the ACL file treats every other client as anonymous, whatever name it gives.")
	}
	if g.aclFile == "" {
		im.remarks = append(im.remarks, "With no ACL file, every client may read $SYS, which here also has other clients' ids and addresses.")
	} else {
		im.remarks = append(im.remarks, "Whoever the ACL file lets read $SYS/# now also sees other clients' ids and addresses there.")
	}
}

// globalObstacles returns what keeps every listener from being carried over.
func (im *importer) globalObstacles() []obstacle {
	found := im.global.restrictions()
	var guarded, unguarded bool
	for _, s := range append(slices.Clone(im.listeners), im.fallback) {
		if s.head.given() || im.localOnly() {
			hasACL := im.guardOf(s).aclFile != ""
			guarded, unguarded = guarded || hasACL, unguarded || !hasACL
		}
	}
	if l := im.global.get("check_retain_source"); l.isTrue() && guarded {
		found = append(found, obstacle{l, "a retained message stays when its publisher loses access; remove the line to accept that"})
	}
	switch l := im.global.get("sys_interval"); {
	case l.value == "0" && unguarded:
		found = append(found, obstacle{l, "$SYS cannot be turned off; hide it with an acl_file, or remove the line"})
	case l.given() && l.int() != 10:
		im.note(l, "$SYS is published every 10 seconds, to those who may read it")
	}
	return found
}
