package listen

import "encoding/asn1"

// attributeName returns what OpenSSL calls an attribute of a subject, or "".
func attributeName(id asn1.ObjectIdentifier) string {
	last := len(id) - 1
	return attributeNames[id[:last].String()][id[last]]
}

// attributeNames are by the last number of an identifier, under the rest of it. They are
// the short names that `openssl list -objects` gives. Users are named by them, so adding
// one renames whoever has that attribute.
var attributeNames = map[string]map[int]string{
	"2.5.4": { // X.520
		3: "CN", 4: "SN", 5: "serialNumber", 6: "C", 7: "L", 8: "ST", 9: "street", 10: "O", 11: "OU", 12: "title",
		13: "description", 14: "searchGuide", 15: "businessCategory", 16: "postalAddress", 17: "postalCode",
		18: "postOfficeBox", 19: "physicalDeliveryOfficeName", 20: "telephoneNumber", 21: "telexNumber",
		22: "teletexTerminalIdentifier", 23: "facsimileTelephoneNumber", 24: "x121Address", 25: "internationaliSDNNumber",
		26: "registeredAddress", 27: "destinationIndicator", 28: "preferredDeliveryMethod", 29: "presentationAddress",
		30: "supportedApplicationContext", 31: "member", 32: "owner", 33: "roleOccupant", 34: "seeAlso", 35: "userPassword",
		36: "userCertificate", 37: "cACertificate", 38: "authorityRevocationList", 39: "certificateRevocationList",
		40: "crossCertificatePair", 41: "name", 42: "GN", 43: "initials", 44: "generationQualifier",
		45: "x500UniqueIdentifier", 46: "dnQualifier", 47: "enhancedSearchGuide", 48: "protocolInformation",
		49: "distinguishedName", 50: "uniqueMember", 51: "houseIdentifier", 52: "supportedAlgorithms",
		53: "deltaRevocationList", 54: "dmdName", 65: "pseudonym", 72: "role", 97: "organizationIdentifier", 98: "c3",
		99: "n3", 100: "dnsName",
	},
	"1.2.840.113549.1.9": { // PKCS #9
		1: "emailAddress", 2: "unstructuredName", 3: "contentType", 4: "messageDigest", 5: "signingTime",
		6: "countersignature", 7: "challengePassword", 8: "unstructuredAddress", 9: "extendedCertificateAttributes",
	},
	"0.9.2342.19200300.100.1": { // RFC 1274 and RFC 4524
		1: "UID", 2: "textEncodedORAddress", 3: "mail", 4: "info", 5: "favouriteDrink", 6: "roomNumber", 7: "photo",
		8: "userClass", 9: "host", 10: "manager", 11: "documentIdentifier", 12: "documentTitle", 13: "documentVersion",
		14: "documentAuthor", 15: "documentLocation", 20: "homeTelephoneNumber", 21: "secretary", 22: "otherMailbox",
		23: "lastModifiedTime", 24: "lastModifiedBy", 25: "DC", 26: "aRecord", 27: "pilotAttributeType27", 28: "mXRecord",
		29: "nSRecord", 30: "sOARecord", 31: "cNAMERecord", 37: "associatedDomain", 38: "associatedName",
		39: "homePostalAddress", 40: "personalTitle", 41: "mobileTelephoneNumber", 42: "pagerTelephoneNumber",
		43: "friendlyCountryName", 44: "uid", 45: "organizationalStatus", 46: "janetMailbox", 47: "mailPreferenceOption",
		48: "buildingName", 49: "dSAQuality", 50: "singleLevelQuality", 51: "subtreeMinimumQuality",
		52: "subtreeMaximumQuality", 53: "personalSignature", 54: "dITRedirect", 55: "audio", 56: "documentPublisher",
	},
	"1.3.6.1.5.5.7.9": { // personal data, RFC 3739
		1: "id-pda-dateOfBirth", 2: "id-pda-placeOfBirth", 3: "id-pda-gender", 4: "id-pda-countryOfCitizenship",
		5: "id-pda-countryOfResidence",
	},
	"1.3.6.1.4.1.311.60.2.1": { // extended validation
		1: "jurisdictionL", 2: "jurisdictionST", 3: "jurisdictionC",
	},
	"1.2.643.3.131.1": { // Russian registers
		1: "INN",
	},
	"1.2.643.100": { // the same
		1: "OGRN", 3: "SNILS", 5: "OGRNIP",
	},
}
