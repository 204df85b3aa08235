//! Amounts of something: money, percentages, temperatures and other units.

use super::figures::named_fraction;
use super::numbers::{amount, cardinal};
use super::{Found, Rule};
use crate::language::is_listed;

struct Currency {
    symbol: &'static str,
    /// Singular and plural.
    main: [&'static str; 2],
    hundredth: Option<[&'static str; 2]>,
}

const CURRENCIES: [Currency; 5] = [
    Currency { symbol: "$", main: ["dollar", "dollars"], hundredth: Some(["cent", "cents"]) },
    Currency { symbol: "€", main: ["euro", "euros"], hundredth: Some(["cent", "cents"]) },
    Currency { symbol: "£", main: ["pound", "pounds"], hundredth: Some(["penny", "pence"]) },
    Currency { symbol: "₹", main: ["rupee", "rupees"], hundredth: Some(["paisa", "paise"]) },
    Currency { symbol: "¥", main: ["yen", "yen"], hundredth: None },
];

/// Entries are `symbols=name`, with `~` where the plural takes its "s". Symbols that are also common words
/// or labels ("in", "s", "A") are left out.
const UNITS: &str = "%=percent,¢=cent~,°C ℃=degree~ Celsius,°F ℉=degree~ Fahrenheit,°=degree~,\
    km=kilometer~,m=meter~,cm=centimeter~,mm=millimeter~,nm=nanometer~,mi=mile~,yd=yard~,ft=foot,\
    kg=kilogram~,g=gram~,mg=milligram~,mcg µg μg=microgram~,lb lbs=pound~,oz=ounce~,\
    L l=liter~,ml mL=milliliter~,gal=gallon~,tsp=teaspoon~,tbsp=tablespoon~,\
    h hr hrs=hour~,min mins=minute~,sec secs=second~,ms=millisecond~,\
    mph=mile~ per hour,kph=kilometer~ per hour,rpm=revolution~ per minute,bpm=beat~ per minute,\
    KB kB=kilobyte~,MB=megabyte~,GB=gigabyte~,TB=terabyte~,Mbps=megabit~ per second,Gbps=gigabit~ per second,\
    Hz=hertz,kHz=kilohertz,MHz=megahertz,GHz=gigahertz,dB=decibel~,V=volt~,W=watt~,kW=kilowatt~,\
    MW=megawatt~,kWh=kilowatt hour~,mAh=milliamp hour~,cal=calorie~,kcal=kilocalorie~,k=thousand,x=times,\
    Pa=pascal~,hPa=hectopascal~,kPa=kilopascal~,MPa=megapascal~,mbar=millibar~,psi=pound~ per square inch,\
    mmHg=millimeter~ of mercury,kJ=kilojoule~,Wh=watt hour~,MWh=megawatt hour~,GW=gigawatt~,mA=milliamp~,\
    mV=millivolt~,kV=kilovolt~,Nm=newton meter~,hp=horsepower,cc=cubic centimeter~,dL=deciliter~,\
    mmol=millimole~,IU=international unit~,ppm=part~ per million,dpi=dot~ per inch,fps=frame~ per second,\
    mpg=mile~ per gallon,kbps=kilobit~ per second";

pub(super) fn rules() -> Vec<Rule> {
    const SCALE: &str = r"(?: (thousand|million|billion|trillion)\b|(k|K|m|M|bn|B|T)\b)?";
    vec![
        Rule::new(&format!(r"([$€£₹¥])({{number}})(?: to ({{number}}))?{SCALE}"), money),
        Rule::new(r"\b({number}) ?([€£₹¥])", |found| {
            Some(price(currency(found.group(2))?, found.group(1)))
        }),
        // After those, so that in "20 € 5 times" the sign stays with the first figure.
        Rule::new(&format!(r"([$€£₹¥]) ({{number}})(?: to ({{number}}))?{SCALE}"), money),
        Rule::new(r#"\b([0-9])['′] ?(1[01]|[0-9])["″]"#, |found| {
            Some(format!("{} foot {}", found.group(1), found.group(2)))
        }),
        Rule::new(r"° ([CF])\b", |found| Some(format!("°{}", found.group(1)))),
        Rule::new(
            concat!(
                r"\b(?:(?:([0-9]+) )?([0-9]+)/([0-9]+)|({number}))[ -]?(sq\.? )?",
                r"([%¢℃℉]|°[CF]\b|°|[µμ]g|[A-Za-z]+\b)([²³]?)(?:/([a-zA-Z]+)\b(²?))?(\. [a-z]+)?",
            ),
            measure,
        ),
    ]
}

fn currency(symbol: &str) -> Option<&'static Currency> {
    CURRENCIES.iter().find(|currency| currency.symbol == symbol)
}

fn money(found: &Found) -> Option<String> {
    let currency = currency(found.group(1))?;
    let (low, high) = (found.group(2), found.group(3));
    let scale = match found.group(5) {
        "k" | "K" => "thousand",
        "m" | "M" => "million",
        "bn" | "B" => "billion",
        "T" => "trillion",
        _ => found.group(4),
    };
    if high.is_empty() && scale.is_empty() && !is_attributive(found) {
        return Some(price(currency, low));
    }
    let range_end = if high.is_empty() { String::new() } else { format!(" to {}", amount(high)) };
    Some(format!("{}{range_end} {scale} {}", amount(low), currency.main[usize::from(!is_attributive(found))]))
}

/// Before a noun the unit stays singular: "a five dollar bill".
fn is_attributive(found: &Found) -> bool {
    let is_whole = !found.group(0).contains('.');
    is_whole && is_listed("a an", found.word_before()) && found.word_after().starts_with(char::is_alphabetic)
}

fn price(currency: &Currency, figure: &str) -> String {
    let main = |figure: &str| format!("{} {}", amount(figure), currency.main[usize::from(figure != "1")]);
    let split = figure.split_once('.').filter(|(_, decimals)| decimals.len() == 2);
    let (Some((whole, decimals)), Some(names)) = (split, currency.hundredth) else { return main(figure) };
    let hundredths = decimals.parse().unwrap_or(0);
    let change = format!("{} {}", cardinal(hundredths), names[usize::from(hundredths != 1)]);
    match (whole, hundredths) {
        (_, 0) => main(whole),
        ("0", _) => change,
        _ => format!("{} and {change}", main(whole)),
    }
}

pub fn is_unit(symbol: &str) -> bool {
    unit(symbol, false).is_some()
}

fn unit(symbol: &str, is_plural: bool) -> Option<String> {
    let mut entries = UNITS.split(',').filter_map(|entry| entry.split_once('='));
    let (_, name) = entries.find(|(symbols, _)| symbols.split(' ').any(|listed| listed == symbol))?;
    Some(if is_plural { name.replace('~', "s").replace("foot", "feet") } else { name.replace('~', "") })
}

fn measure(found: &Found) -> Option<String> {
    let (quantity, is_plural) = match found.group(4) {
        "" => (named_fraction(found.group(1), found.group(2), found.group(3))?, !found.group(1).is_empty()),
        figure => (amount(figure), figure != "1" && !is_attributive(found)),
    };
    // In an equation, "2x" has a variable and not a factor.
    if found.group(6) == "x" && [found.before, found.after].iter().any(|text| text.contains('=')) {
        return None;
    }
    let shape = match found.group(7) {
        "³" => "cubic ",
        power if power == "²" || !found.group(5).is_empty() => "square ",
        _ => "",
    };
    let rate = match found.group(8) {
        "" => String::new(),
        "s" => " per second".to_owned(),
        symbol => format!(" per {}", unit(symbol, false).unwrap_or_else(|| symbol.to_owned())),
    };
    let squared = if found.group(9).is_empty() { "" } else { " squared" };
    // A full stop before a lower-case word was the abbreviation's own.
    let next_word = found.group(10).trim_start_matches('.');
    Some(format!("{quantity} {shape}{}{rate}{squared}{next_word}", unit(found.group(6), is_plural)?))
}

#[cfg(test)]
mod tests {
    use super::super::assert_read;

    #[test]
    fn money_names_its_currency_after_the_amount() {
        assert_read(&[
            ("$1", "one dollar"),
            ("$1999.00", "one thousand nine hundred ninety-nine dollars"),
            ("$0.99", "ninety-nine cents"),
            ("£2.01", "two pounds and one penny"),
            ("20 €", "twenty euros"),
            ("€ 20", "twenty euros"),
            ("in £ or ₩", "in pounds or won"),
            ("$1.5 million or $20k", "one point five million dollars or twenty thousand dollars"),
            ("$5-10", "five to ten dollars"),
            ("-$5", "minus five dollars"),
            ("a $5 bill", "a five dollar bill"),
            ("$9/month", "nine dollars per month"),
        ]);
    }

    #[test]
    fn units_agree_with_their_number() {
        assert_read(&[
            ("1 km and 2.5kg", "one kilometer and two point five kilograms"),
            ("10-20%", "ten to twenty percent"),
            ("-3°C or 1 °F", "minus three degrees Celsius or one degree Fahrenheit"),
            ("90 km/h", "ninety kilometers per hour"),
            ("9.8 m/s²", "nine point eight meters per second squared"),
            ("50 m² or 500 sq ft", "fifty square meters or five hundred square feet"),
            ("1/2 tsp. of salt", "one half teaspoon of salt"),
            ("a 5 km run", "a five kilometer run"),
            ("5'11\"", "five foot eleven"),
            ("3 in a row", "three in a row"),
        ]);
    }
}
