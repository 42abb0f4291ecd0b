package packet

import (
	"encoding/binary"
	"iter"
)

// PropID identifies an MQTT 5 property.
type PropID byte

// The properties (MQTT 5.0, 2.2.2.2).
const (
	PayloadFormat            PropID = 0x01
	MessageExpiry            PropID = 0x02
	ContentType              PropID = 0x03
	ResponseTopic            PropID = 0x08
	CorrelationData          PropID = 0x09
	SubscriptionID           PropID = 0x0B
	SessionExpiry            PropID = 0x11
	AssignedClientID         PropID = 0x12
	ServerKeepAlive          PropID = 0x13
	AuthMethod               PropID = 0x15
	AuthData                 PropID = 0x16
	RequestProblemInfo       PropID = 0x17
	WillDelay                PropID = 0x18
	RequestResponseInfo      PropID = 0x19
	ResponseInfo             PropID = 0x1A
	ServerReference          PropID = 0x1C
	ReasonString             PropID = 0x1F
	ReceiveMaximum           PropID = 0x21
	TopicAliasMaximum        PropID = 0x22
	TopicAlias               PropID = 0x23
	MaximumQoS               PropID = 0x24
	RetainAvailable          PropID = 0x25
	UserProperty             PropID = 0x26
	MaximumPacketSize        PropID = 0x27
	WildcardsAvailable       PropID = 0x28
	SubscriptionIDsAvailable PropID = 0x29
	SharedAvailable          PropID = 0x2A
)

type propKind byte

const (
	kindFlag propKind = iota + 1 // a byte that is 0 or 1
	kindUint16
	kindUint32
	kindVarint
	kindText
	kindBinary
	kindPair
)

const inMessage = inPublish | inWill

// properties gives each property's encoding and the packets that may carry it.
var properties = [256]struct {
	kind    propKind
	in      typeSet
	nonzero bool
}{
	PayloadFormat:            {kindFlag, inMessage, false},
	MessageExpiry:            {kindUint32, inMessage, false},
	ContentType:              {kindText, inMessage, false},
	ResponseTopic:            {kindText, inMessage, false},
	CorrelationData:          {kindBinary, inMessage, false},
	SubscriptionID:           {kindVarint, inPublish | inSubscribe, true},
	SessionExpiry:            {kindUint32, inConnect | inConnack | inDisconnect, false},
	AssignedClientID:         {kindText, inConnack, false},
	ServerKeepAlive:          {kindUint16, inConnack, false},
	AuthMethod:               {kindText, inConnect | inConnack | inAuth, false},
	AuthData:                 {kindBinary, inConnect | inConnack | inAuth, false},
	RequestProblemInfo:       {kindFlag, inConnect, false},
	WillDelay:                {kindUint32, inWill, false},
	RequestResponseInfo:      {kindFlag, inConnect, false},
	ResponseInfo:             {kindText, inConnack, false},
	ServerReference:          {kindText, inConnack | inDisconnect, false},
	ReasonString:             {kindText, inReply, false},
	ReceiveMaximum:           {kindUint16, inConnect | inConnack, true},
	TopicAliasMaximum:        {kindUint16, inConnect | inConnack, false},
	TopicAlias:               {kindUint16, inPublish, false}, // 0 has a reason code of its own
	MaximumQoS:               {kindFlag, inConnack, false},
	RetainAvailable:          {kindFlag, inConnack, false},
	UserProperty:             {kindPair, inMessage | inReply | inConnect | inSubscribe | inUnsubscribe, false},
	MaximumPacketSize:        {kindUint32, inConnect | inConnack, true},
	WildcardsAvailable:       {kindFlag, inConnack, false},
	SubscriptionIDsAvailable: {kindFlag, inConnack, false},
	SharedAvailable:          {kindFlag, inConnack, false},
}

// Props is a list of properties in wire form, without its length. A broker
// forwards most properties untouched, so they are never unpacked.
type Props []byte

// Prop is one property. Its slices borrow from the list.
type Prop struct {
	ID    PropID
	Int   uint32 // the value of a number or flag
	Key   []byte // the name of a user property
	Bytes []byte // the value of a string, binary data or user property
	Raw   Props  // the whole property, as encoded
}

// AddInt appends a number or flag.
func (p Props) AddInt(id PropID, value uint32) Props {
	p = append(p, byte(id))
	switch properties[id].kind {
	case kindFlag:
		return append(p, byte(value))
	case kindUint16:
		return appendUint16(p, uint16(value))
	case kindUint32:
		return binary.BigEndian.AppendUint32(p, value)
	case kindVarint:
		return appendVarint(p, int(value))
	default:
		panic("packet: AddInt of a property that is not a number")
	}
}

// AddString appends a string or binary data of at most 65,535 bytes.
func (p Props) AddString(id PropID, value string) Props {
	return appendBytes(append(p, byte(id)), value)
}

// AddUser appends a user property.
func (p Props) AddUser(key, value string) Props {
	return appendBytes(p.AddString(UserProperty, key), value)
}

// All yields the properties in order.
func (p Props) All() iter.Seq[Prop] {
	return func(yield func(Prop) bool) {
		for c := (cursor{b: p}); c.more(); {
			if prop := c.prop(); c.err != nil || !yield(prop) {
				return
			}
		}
	}
}

// Find returns the first property with the identifier.
func (p Props) Find(id PropID) (Prop, bool) {
	for prop := range p.All() {
		if prop.ID == id {
			return prop, true
		}
	}
	return Prop{}, false
}

// Int returns the value of a number or flag, or absent if the list lacks it.
func (p Props) Int(id PropID, absent uint32) uint32 {
	if prop, ok := p.Find(id); ok {
		return prop.Int
	}
	return absent
}

func (c *cursor) prop() Prop {
	start := c.b
	p := Prop{ID: PropID(c.byte())}
	switch properties[p.ID].kind {
	case kindFlag:
		p.Int = uint32(c.byte())
	case kindUint16:
		p.Int = uint32(c.uint16())
	case kindUint32:
		p.Int = c.uint32()
	case kindVarint:
		p.Int = c.varint()
	case kindText:
		p.Bytes = c.text()
	case kindBinary:
		p.Bytes = c.bytes()
	case kindPair:
		p.Key, p.Bytes = c.text(), c.text()
	default:
		c.fail(malformed("unknown property 0x%02X", byte(p.ID)))
	}
	p.Raw = start[:len(start)-len(c.b)]
	return p
}

// props reads and checks the property list of the given packet.
func (c *cursor) props(where typeSet, v Version) Props {
	if v != V5 {
		return nil
	}
	list := c.take(int(c.varint()))
	if len(list) == 0 {
		return nil
	}
	if err := checkProps(list, where); err != nil {
		c.fail(err)
	}
	return list
}

func checkProps(list []byte, where typeSet) error {
	var seen uint64
	for c := (cursor{b: list}); c.more(); {
		p := c.prop()
		spec := properties[p.ID]
		repeatable := p.ID == UserProperty || p.ID == SubscriptionID && where == inPublish
		switch {
		case c.err != nil:
			return c.err
		case spec.in&where == 0:
			return malformed("property 0x%02X does not belong in this packet", byte(p.ID))
		case seen&(1<<p.ID) != 0 && !repeatable:
			return violation("property 0x%02X is given twice", byte(p.ID))
		case spec.nonzero && p.Int == 0, spec.kind == kindFlag && p.Int > 1:
			return violation("property 0x%02X cannot be %d", byte(p.ID), p.Int)
		}
		seen |= 1 << p.ID
	}
	return nil
}
