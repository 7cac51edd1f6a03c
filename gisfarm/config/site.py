"""Settings that describe the site to a grid: where it is, whom to write to, and how fast it is."""

import re
from typing import Annotated, Optional

from gisfarm.config.values import Kind, Name, parse_number, setting
from gisfarm.frozen import frozen

# WLCG's rates: one HEPscore23 counts as one HS06, and that as 250 SI00.
_SI00_PER_HS06 = 250


def parse_degrees(text: str, limit: int) -> float:
    if not re.fullmatch(r"[+-]?\d{1,3}(\.\d+)?", text.strip()) or abs(float(text)) > limit:
        raise ValueError(f"expected degrees from -{limit} to {limit}, such as 60.39 or -5.32")
    return float(text)


def parse_score(text: str) -> float:
    if not 0.001 <= (score := parse_number(text)) < 10**6:
        raise ValueError("expected the score of one CPU, which is above 0")
    return score


def parse_web_address(text: str) -> str:
    if not re.fullmatch(r"https?://[!-~]+", text.strip()):
        raise ValueError("expected an address such as https://www.example.org")
    return text.strip()


def _contact(text: str) -> str:
    if mail := re.fullmatch(r"(?:mailto: *)?([^\s@/:,;<>]+@[^\s@,;<>]+)", text.strip()):
        return f"mailto:{mail[1]}"
    if not re.fullmatch(r"(https?://|tel:)[!-~]+", text.strip()):
        raise ValueError("expected one mail address, or a URL")
    return text.strip()


Latitude = Annotated[float, Kind("degrees", lambda text: parse_degrees(text, 90))]
Longitude = Annotated[float, Kind("degrees", lambda text: parse_degrees(text, 180))]
Score = Annotated[float, Kind("number", parse_score)]
WebAddress = Annotated[str, Kind("URL", parse_web_address)]
Contact = Annotated[str, Kind("mail address", _contact)]


@frozen
class LocationSettings:
    address: Optional[Name] = setting(None, "The street address.", example="Bryggen 1")
    postcode: Optional[Name] = setting(None, "The postal code.", example="5003")
    place: Optional[Name] = setting(None, "The town.", example="Bergen")
    country: Optional[Name] = setting(None, "The country, in English.", example="Norway")
    latitude: Optional[Latitude] = setting(None, "South is negative.", example="60.39")
    longitude: Optional[Longitude] = setting(None, "West is negative.", example="5.32")


@frozen
class ContactSettings:
    general: Optional[Contact] = setting(None, "For anything.", example="grid@example.org")
    sysadmin: Optional[Contact] = setting(None, "The admins.", example="admins@example.org")
    security: Optional[Contact] = setting(None, "For incidents.", example="csirt@example.org")
    usersupport: Optional[Contact] = setting(None, "For users.", example="help@example.org")


@frozen
class BenchmarkSettings:
    hepscore23: Optional[Score] = setting(None, "HEPscore23 of one CPU.", example="15.2")
    hs06: Optional[Score] = setting(None, "HEP-SPEC06 of one CPU.", example="14.8")
    si00: Optional[Score] = setting(
        None, "SpecInt2000 of one CPU. By default 250 times one of those.", example="3700"
    )

    @property
    def reference_si00(self) -> Optional[int]:
        return round(self.si00 or _SI00_PER_HS06 * (self.hs06 or self.hepscore23 or 0)) or None
